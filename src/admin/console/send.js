// Sending a test message, and the fields for a message that the route tester shares.

import { call, parseJson } from "./api.js";
import { addressLink, box, field, form, h, heading, select, submitButton, update } from "./dom.js";

/** @param {string} text A number, true, false or a quoted string; anything else is a string as typed. */
function valueOf(text) {
  return /^(-?(0|[1-9]\d*)(\.\d+)?|true|false|"([^"\\]|\\["\\nt])*")$/.test(text)
    ? parseJson(text)
    : text.replace(/^'(.*)'$/, "$1");
}

/** @param {string} text Lines of `name = value`. */
function propertiesOf(text) {
  return Object.fromEntries(
    text
      .split("\n")
      .filter((line) => line.trim())
      .map((line) => {
        const [, name, value] = /^\s*([^=]*[^=\s])\s*=(.*)$/.exec(line) ?? [];
        if (!name)
          throw new Error(`A property is written name = value, and this line is not: ${line}`);
        return [name, valueOf(value.trim())];
      }),
  );
}

/** The parts of a message that a selector can read. */
export function selectableFields() {
  const properties = h("textarea", {
    className: "mono",
    rows: 3,
    placeholder: "region = EU\namount = 250",
  });
  const [type, correlation] = [h("input"), h("input")];
  const priority = h("input", { type: "number", min: "0", max: "9", value: "4", required: true });
  return {
    fields: [
      field("Properties", properties, 'One per line. 42 is a number, and "42" a string.'),
      box(
        "row",
        field("Type", type),
        field("Correlation ID", correlation),
        field("Priority", priority),
      ),
    ],
    /** @returns {Partial<Api["NewMessage"]>} */
    read: () => ({
      properties: propertiesOf(properties.value),
      type: type.value || undefined,
      correlation_id: correlation.value || undefined,
      priority: priority.valueAsNumber,
    }),
  };
}

/** @param {string} kind @param {string} text @returns {Partial<Api["NewMessage"]>} */
function bodyOf(kind, text) {
  if (kind === "text") return { body: text };
  if (kind === "bytes") return { body: text.replace(/\s/g, ""), body_encoding: "base64" };
  if (!text.trim().startsWith("{")) throw new Error('A map is a JSON object, such as {"size": 3}.');
  return { body: parseJson(text) };
}

/** @param {View} view */
export function sendPage(view) {
  const to = h("input", {
    required: true,
    value: view.params.get("to") ?? "",
    placeholder: "name, or topic://name",
  });
  const kind = select({ text: "Text", map: "Map, as JSON", bytes: "Bytes, as Base64" });
  const delivery = select({ persistent: "Persistent", transient: "Not persistent" });
  const body = h("textarea", { className: "mono", rows: 6 });
  const selectable = selectableFields();
  const result = h("p", { className: "notice good", role: "status" });
  const send = async () => {
    update(result);
    const persistent = delivery.value === "persistent";
    const message = { ...selectable.read(), ...bodyOf(kind.value, body.value), persistent };
    /** @type {{targets: string[]}} */
    const { targets } = await call("POST", "messages", {}, { to: to.value, message });
    update(
      result,
      "Sent to ",
      targets.map((target, index) => [index > 0 && ", ", addressLink(target)]),
    );
  };
  return [
    heading("Send a message"),
    box(
      "card narrow",
      form(
        send,
        box("row", field("To", to), field("Kind", kind), field("Delivery", delivery)),
        field("Body", body),
        selectable.fields,
        box("actions", submitButton("Send")),
        result,
      ),
    ),
  ];
}
