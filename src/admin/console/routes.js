// The list of routes, and an editor whose tester tries the rules as they stand, saved or not.

import { call, get } from "./api.js";
import { ask } from "./dialog.js";
import {
  addressLink,
  badge,
  box,
  button,
  card,
  code,
  field,
  form,
  h,
  heading,
  href,
  link,
  muted,
  select,
  submitButton,
  toast,
  update,
} from "./dom.js";
import { count, literal } from "./format.js";
import { selectableFields } from "./send.js";
import { table } from "./table.js";

/** @returns {Promise<Api["Route"][]>} */
const allRoutes = async () => (await get("routes")).items;

/** @param {string[]} addresses */
const targets = (addresses) =>
  addresses.map((address, index) => [index > 0 && ", ", addressLink(address)]);

/** @param {string} address A queue needs no prefix, unless its name looks like one. */
const plain = (address) => address.replace(/^queue:\/\/(?!(queue|topic):\/\/)/, "");

/** @param {View} view */
export function routesPage(view) {
  const list = box("stack");
  view.live(async () => {
    const routes = await allRoutes();
    const none = box(
      "card",
      h(
        "p",
        { className: "empty" },
        "There are no routes. A route sorts what is sent to one address by its properties.",
      ),
    );
    update(list, routes.length > 0 ? routes.map(routeCard) : none);
  });
  return [heading("Routes", null, link("route", {}, "New route", "button")), list];
}

/** @param {Api["Route"]} route */
function routeCard({ from, rules = [], otherwise = [], match, source, hits }) {
  /** @type {{when: Child, to: string[], hits: number}[]} */
  const rows = [
    ...rules.map(({ when, to }, index) => ({
      when: code(when) || muted("always"),
      to,
      hits: hits.rules[index],
    })),
    {
      when: muted("otherwise"),
      to: otherwise.length > 0 ? otherwise : [from],
      hits: hits.otherwise,
    },
  ];
  /** @type {Column<(typeof rows)[number]>[]} */
  const columns = [
    { title: "When", cell: (row) => row.when },
    { title: "To", cell: (row) => targets(row.to) },
    { title: "Hits", numeric: true, cell: (row) => count(row.hits) },
  ];
  return h(
    "section",
    { className: "card route", ariaLabel: from },
    box(
      "toolbar",
      h("h2", {}, plain(from)),
      badge(match === "all" ? "all matches" : "first match"),
      source === "file" && badge("from the file"),
      box("actions", link("route", { from }, source === "file" ? "Test" : "Edit", "button")),
    ),
    table(columns, rows, ""),
  );
}

/** @param {View} view */
export async function routePage(view) {
  const from = view.params.get("from");
  const saved = from ? (await allRoutes()).find((route) => route.from === from) : undefined;
  if (from && !saved) throw new Error(`There is no route from ${from}.`);
  const editor = routeFields(saved);
  const save = async () => {
    const route = editor.read();
    if (!saved && (await allRoutes()).some((other) => plain(other.from) === plain(route.from))) {
      throw new Error("A route from this address exists already. Edit that one.");
    }
    /** @type {Api["Route"]} */
    const stored = await call("PUT", "route", {}, route);
    toast("Saved the route.");
    location.hash = href("route", { from: stored.from });
  };
  const ending =
    saved?.source === "file"
      ? h(
          "p",
          { className: "notice warn" },
          "This route is in the configuration file. Try changes here, and make them there.",
        )
      : box("actions", submitButton("Save"));
  return [
    heading(
      saved ? `Route from ${plain(saved.from)}` : "New route",
      null,
      saved?.source === "api" && deleteButton(saved.from),
    ),
    box(
      "pair editor",
      card("Rules", form(save, editor.fields, ending)),
      card("Tester", tester(editor.read)),
    ),
  ];
}

/** @param {string} from */
function deleteButton(from) {
  const effect = h("p", {}, "What is sent to ", h("b", {}, plain(from)), " will stay there.");
  return button("Delete", () =>
    ask({ title: "Delete route", verb: "Delete", danger: true }, effect, async () => {
      await call("DELETE", "route", { from });
      location.hash = href("routes");
    }),
  );
}

/** @param {string[]} addresses One to a line, since a name may hold any other separator. */
const addressArea = (addresses) =>
  h("textarea", { rows: 1, value: addresses.map(plain).join("\n") });

/** @param {HTMLTextAreaElement} area */
const addressesIn = (area) =>
  area.value
    .split("\n")
    .map((line) => line.trim())
    .filter(Boolean);

/** @param {Api["Route"] | undefined} saved */
function routeFields(saved) {
  const from = h("input", {
    required: true,
    value: plain(saved?.from ?? ""),
    readOnly: Boolean(saved),
  });
  const match = select(
    { first: "The first rule that matches", all: "Every rule that matches" },
    saved?.match,
  );
  const otherwise = addressArea(saved?.otherwise ?? []);
  const list = h("ol", { className: "rules" });
  list.append(...(saved?.rules ?? [undefined]).map(ruleRow));
  const add = button("Add a rule", () =>
    list.appendChild(ruleRow()).querySelector("textarea")?.focus(),
  );
  return {
    fields: [
      box("row", field("From", from), field("Follow", match)),
      list,
      box("", add),
      field(
        "Otherwise",
        otherwise,
        "If empty, a message that no rule takes stays where it was sent. Write several targets one to a line, and a topic as topic://name.",
      ),
    ],
    /** @returns {Api["NewRoute"]} */
    read: () => ({
      from: from.value,
      match: match.value === "all" ? "all" : "first",
      rules: [...list.children].map((row) => {
        const [when, to] = row.querySelectorAll("textarea");
        return { when: when.value, to: addressesIn(to) };
      }),
      otherwise: addressesIn(otherwise),
    }),
  };
}

/** @param {{when: string, to: string[]}} [rule] */
function ruleRow(rule) {
  /** @param {string} sign @param {string} label @param {() => void} act */
  const tool = (sign, label, act) =>
    Object.assign(button(sign, act), { ariaLabel: label, title: label });
  // The neighbour moves, so that the focus stays on the button.
  /** @type {HTMLElement} */
  const row = h(
    "li",
    {},
    field(
      "When",
      h("textarea", {
        className: "mono",
        rows: 1,
        value: rule?.when ?? "",
        placeholder: "region = 'EU'",
      }),
    ),
    field("To", Object.assign(addressArea(rule?.to ?? []), { required: true })),
    box(
      "actions",
      tool("↑", "Move up", () => row.previousSibling && row.after(row.previousSibling)),
      tool("↓", "Move down", () => row.nextSibling && row.before(row.nextSibling)),
      tool("×", "Remove rule", () => row.remove()),
    ),
  );
  return row;
}

/** @param {() => Api["NewRoute"]} readRoute */
function tester(readRoute) {
  const selectable = selectableFields();
  const result = h("div", { className: "stack", role: "status" });
  const test = async () => {
    update(result);
    const route = readRoute();
    /** @type {Api["RouteTrace"]} */
    const trace = await call(
      "POST",
      "route/test",
      {},
      { from: route.from, route, message: selectable.read() },
    );
    update(
      result,
      h("p", { className: "notice good" }, "It would go to ", targets(trace.targets)),
      trace.hops.map(hopOf),
    );
  };
  return form(
    test,
    selectable.fields,
    box("actions", muted("Nothing is sent."), submitButton("Test")),
    result,
  );
}

/** @param {Api["RouteTrace"]["hops"][number]} hop */
function hopOf({ from, rules, matched }) {
  const tones = /** @type {const} */ ({ true: "good", false: "", unknown: "warn" });
  /** @param {[string, unknown]} entry */
  const read = ([name, value]) => `${name} is ${value === null ? "missing" : literal(value)}`;
  /** @type {Column<(typeof rules)[number]>[]} */
  const columns = [
    { title: "Rule", cell: (it) => String(it.rule) },
    {
      title: "When",
      cell: (it) => [
        code(it.when),
        box("note", muted(Object.entries(it.values).map(read).join(", "))),
      ],
    },
    { title: "Result", cell: (it) => badge(it.result, tones[it.result]) },
  ];
  return box(
    "",
    h("h3", {}, `At ${plain(from)}`, !matched && ", no rule matches"),
    table(columns, rules, "It has no rules."),
  );
}
