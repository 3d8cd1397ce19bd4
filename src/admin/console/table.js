// Tables, and lists that the broker pages, sorts and searches, so that their length does not matter.

import { get } from "./api.js";
import { box, button, h, href, muted, update } from "./dom.js";
import { count } from "./format.js";

const PAGE_ROWS = 50;
const TYPING_MS = 200;

/**
 * @template Row
 * @param {Column<Row>[]} columns
 * @param {Row[]} rows
 * @param {string} empty What to say if there are none.
 * @param {(column: Column<Row>, header: HTMLElement) => void} [decorate]
 */
export function table(columns, rows, empty, decorate) {
  if (rows.length === 0) return h("p", { className: "empty" }, empty);
  const style = (/** @type {Column<Row>} */ column) => ({
    className: column.numeric ? "number" : "",
  });
  const headers = columns.map((column) => {
    const header = h("th", { ...style(column), scope: "col" }, column.title);
    decorate?.(column, header);
    return header;
  });
  const cells = (/** @type {Row} */ row) => columns.map((it) => h("td", style(it), it.cell(row)));
  return box(
    "scroll",
    h(
      "table",
      {},
      h("thead", {}, h("tr", {}, headers)),
      h(
        "tbody",
        {},
        rows.map((row) => h("tr", {}, cells(row))),
      ),
    ),
  );
}

/**
 * A live list. Its search, order and page are kept in the address, for the Back button.
 * @template Row
 * @param {View} view
 * @param {string} path The API's, which is also the plural noun.
 * @param {Column<Row>[]} columns
 * @param {Query} [fixed]
 */
export function pagedList(view, path, columns, fixed = {}) {
  const { filter = "", sort = "", order = "", offset = "0" } = Object.fromEntries(view.params);
  let state = { filter, sort, order, offset: Number(offset) || 0 };
  const [rows, pager] = [box(""), box("actions")];

  /** @param {Partial<typeof state>} changes */
  const change = (changes) => {
    if (!rows.isConnected) return;
    state = { ...state, offset: 0, ...changes };
    const query = { ...Object.fromEntries(view.params), ...state, offset: state.offset || null };
    history.replaceState(null, "", href(location.hash.slice(1).split("?")[0], query));
    refresh();
  };
  /** @param {Column<Row>} column @param {HTMLElement} header */
  const sortable = ({ sort, title, numeric }, header) => {
    if (!sort) return;
    const [first, second] = numeric ? ["desc", "asc"] : ["asc", "desc"];
    const order = state.sort === sort && state.order === first ? second : first;
    if (state.sort === sort) header.ariaSort = state.order === "asc" ? "ascending" : "descending";
    header.replaceChildren(button(title, () => change({ sort, order }), "plain"));
  };
  /** @param {string} text @param {number} offset @param {boolean} disabled */
  const turn = (text, offset, disabled) =>
    Object.assign(
      button(text, () => change({ offset })),
      { disabled },
    );

  const refresh = view.live(async () => {
    const asked = state;
    /** @type {{total: number, items: Row[]}} */
    const { total, items } = await get(path, { ...fixed, ...asked, limit: PAGE_ROWS });
    if (asked !== state) return;
    if (items.length === 0 && asked.offset > 0) return change({});
    const empty = asked.filter ? `No ${path} match.` : `There are no ${path}.`;
    update(rows, table(columns, items, empty, sortable));
    const end = asked.offset + items.length;
    update(
      pager,
      muted(total > 0 && `${count(asked.offset + 1)}–${count(end)} of ${count(total)}`),
      total > PAGE_ROWS && [
        turn("Previous", Math.max(0, asked.offset - PAGE_ROWS), asked.offset === 0),
        turn("Next", end, end >= total),
      ],
    );
  });

  let typing = 0;
  const label = `Search ${path}`;
  const input = h("input", { type: "search", value: filter, placeholder: label, ariaLabel: label });
  input.oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(() => change({ filter: input.value }), TYPING_MS);
  };
  return [box("toolbar", input, pager), rows];
}
