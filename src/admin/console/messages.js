// The message browser: a page of a backlog, and one message in full. It consumes nothing.

import { jobButton } from "./actions.js";
import { get } from "./api.js";
import { openDialog } from "./dialog.js";
import {
  addressLink,
  badge,
  box,
  button,
  code,
  facts,
  form,
  h,
  muted,
  reasonOf,
  submitButton,
  update,
} from "./dom.js";
import { bytes, count, literal, time, words } from "./format.js";
import { table } from "./table.js";

const PAGE_MESSAGES = 10;
const PREVIEW_CHARS = 120;
const TEXT_CHARS_MAX = 200_000;
const DUMP_BYTES_MAX = 4096;
const ORIGIN = "JMS_postino_origin";
const REASON = "JMS_postino_reason";

/** @typedef {Api["Message"]} Message */

/** @param {Message} message @param {string} name @returns {unknown} */
const property = (message, name) => message.properties?.[name];

/** @param {Place} place @param {() => unknown} changed Called after messages have left. */
export function messageBrowser(place, changed) {
  const [list, actions, pager] = [box(""), box("actions"), box("toolbar")];
  const input = h("input", {
    className: "mono",
    ariaLabel: "Selector",
    placeholder: "Selector, such as region = 'EU'",
  });
  const reload = () => Promise.all([changed(), show(selector, [])]);
  /** The one that the list shows, which the input may have left behind. */
  let selector = "";

  /** @param {string} wanted @param {number[]} cursors Of each page after the first, up to this one. */
  async function show(wanted, cursors) {
    const query = {
      ...place.query,
      selector: wanted,
      cursor: cursors.at(-1),
      limit: PAGE_MESSAGES,
    };
    /** @type {Api["MessagePage"]} */
    const { items, cursor, scanned } = await get(`${place.kind}/messages`, query);
    selector = wanted;
    const empty =
      cursor === null ? "No messages." : `None among these ${count(scanned)}. Next searches on.`;
    update(list, table(columns(place, reload), items, empty));
    const choice = selector ? { selector } : {};
    update(actions, items.length > 0 && jobButtons(place, items, choice, reload));
    update(
      pager,
      (cursors.length > 0 || cursor !== null) &&
        box(
          "actions",
          muted(`Page ${cursors.length + 1}`),
          Object.assign(
            button("Previous", () => show(selector, cursors.slice(0, -1))),
            { disabled: !cursors.length },
          ),
          Object.assign(
            button("Next", () => show(selector, [...cursors, cursor ?? 0])),
            { disabled: cursor === null },
          ),
        ),
    );
  }

  show("", []).catch((error) => update(list, h("p", { className: "empty" }, reasonOf(error))));
  const search = form(
    () => show(input.value.trim(), []),
    box("toolbar", input, submitButton("Browse", ""), actions),
  );
  return [search, list, pager];
}

/** @param {Place} place @param {Message[]} shown @param {Api["Choice"]} choice @param {() => unknown} changed */
function jobButtons(place, shown, choice, changed) {
  const hasDeadLetters =
    place.kind === "queue" && shown.some((message) => property(message, ORIGIN));
  return [
    hasDeadLetters && jobButton("retry", place, choice, changed),
    jobButton("move", place, choice, changed),
    jobButton("purge", place, choice, changed),
  ];
}

/** @param {Place} place @param {() => unknown} changed @returns {Column<Message>[]} */
function columns(place, changed) {
  const open = async (/** @type {number} */ seq) =>
    showMessage(place, await get(`${place.kind}/message`, { ...place.query, seq }), changed);
  return [
    { title: "Message", cell: ({ seq }) => button(`#${seq}`, () => open(seq), "plain link") },
    { title: "Stored", cell: (it) => h("time", {}, time(it.enqueued)) },
    {
      title: "State",
      cell: (it) => badge(it.state.replaceAll("_", " "), it.state === "ready" ? "" : "warn"),
    },
    { title: "Type", cell: (it) => it.body_type },
    { title: "Body", cell: (it) => box("preview mono", preview(it)) },
    { title: "Failures", numeric: true, cell: (it) => count(it.failures) },
    { title: "Size", numeric: true, cell: (it) => bytes(it.size) },
  ];
}

/** @param {Message} message */
function preview({ body, body_encoding }) {
  if (body_encoding || body === undefined || body === null) return muted(body_encoding && "binary");
  return (typeof body === "string" ? body : literal(body)).slice(0, PREVIEW_CHARS);
}

/** @param {Place} place @param {Message} message @param {() => unknown} changed */
function showMessage(place, message, changed) {
  const [origin, reason] = [property(message, ORIGIN), property(message, REASON)];
  const gone = () => {
    dialog.close();
    return changed();
  };
  /** @param {string} title @param {object} values */
  const section = (title, values = {}) =>
    Object.keys(values).length > 0 && [
      h("h3", {}, title),
      facts(Object.entries(values).map(([name, value]) => [name, code(literal(value))])),
    ];
  const dialog = openDialog(
    `Message ${message.seq}`,
    box(
      "actions",
      jobButtons(place, [message], { seqs: [message.seq] }, gone),
      Object.assign(
        button("Close", () => dialog.close()),
        { autofocus: true },
      ),
    ),
    typeof origin === "string" &&
      h(
        "p",
        { className: "notice warn" },
        "Dead letter from ",
        addressLink(origin),
        typeof reason === "string" && `: ${reason}`,
      ),
    h("h3", {}, "Body ", badge(message.body_type ?? "none")),
    bodyOf(message),
    section("Properties", message.properties),
    h("h3", {}, "Headers"),
    headersOf(message),
    section("Annotations", message.annotations),
  );
  dialog.className = "wide";
}

/** @param {Message} message */
function headersOf(message) {
  const plain = /** @type {const} */ ([
    "message_id",
    "correlation_id",
    "type",
    "to",
    "reply_to",
    "user_id",
    "group_id",
    "group_sequence",
    "persistent",
    "priority",
    "ttl",
    "content_type",
    "content_encoding",
    "failures",
  ]);
  const times = /** @type {const} */ (["timestamp", "enqueued", "delivery_time", "expiration"]);
  /** @type {(key: string, text: string) => [string, Child]} */
  const entry = (key, text) => [words(key), text];
  return facts([
    ...plain.map((key) => entry(key, String(message[key] ?? ""))),
    ...times.map((key) => entry(key, time(message[key]))),
  ]);
}

/** @param {Message} message @returns {Child} */
function bodyOf({ body, body_type, body_encoding, body_error, truncated }) {
  const note = (/** @type {string} */ text) => h("p", { className: "muted" }, text);
  const pre = (/** @type {string} */ text) => h("pre", { tabIndex: 0 }, text);
  if (body_error) return note(`It cannot be decoded: ${body_error}`);
  if (body === undefined || body === null)
    return note(truncated ? "It is too large to show." : "There is none.");
  if (body_encoding) {
    const data = atob(String(body));
    return [
      body_type === "object" && note("A serialised Java object, which is never deserialised here."),
      pre(hexDump(data.slice(0, DUMP_BYTES_MAX))),
      (truncated || data.length > DUMP_BYTES_MAX) && note("Only the start is shown."),
    ];
  }
  const text = typeof body === "string" ? body : JSON.stringify(body, null, 2);
  return [
    pre(text.slice(0, TEXT_CHARS_MAX)),
    (truncated || text.length > TEXT_CHARS_MAX) && note("Only the start is shown."),
  ];
}

/** @param {string} data One character per byte. */
function hexDump(data) {
  const hex = (/** @type {number} */ number, digits = 2) =>
    number.toString(16).padStart(digits, "0");
  const lines = (data.match(/.{1,16}/gs) ?? []).map((line, index) => {
    const codes = [...line].map((byte) => hex(byte.charCodeAt(0))).join(" ");
    return `${hex(16 * index, 4)}  ${codes.padEnd(47)}  ${line.replace(/[^ -~]/g, ".")}`;
  });
  return lines.join("\n");
}
