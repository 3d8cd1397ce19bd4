// The state of each bridge.

import { get } from "./api.js";
import { badge, box, code, facts, h, heading, muted, tile, update } from "./dom.js";
import { count } from "./format.js";

const TONES = /** @type {const} */ ({
  connecting: "",
  running: "good",
  blocked: "warn",
  retrying: "bad",
});

/** @param {View} view */
export function bridgesPage(view) {
  const list = box("stack");
  const none = box(
    "card",
    h(
      "p",
      { className: "empty" },
      "There are no bridges. Add a [[bridge]] to the configuration file.",
    ),
  );
  view.live(async () => {
    /** @type {{items: Bridge[]}} */
    const { items } = await get("bridges");
    update(list, items.length > 0 ? items.map(bridgeCard) : none.cloneNode(true));
  });
  return [heading("Bridges"), list];
}

/** @param {Bridge} bridge */
function bridgeCard(bridge) {
  /** @param {string} address @param {string | null} url */
  const end = (address, url) => [address, muted(` on ${url ?? "this broker"}`)];
  return h(
    "section",
    { className: "card", ariaLabel: bridge.name },
    h("h2", {}, bridge.name, " ", badge(bridge.state, TONES[bridge.state])),
    facts([
      ["From", end(bridge.from, bridge.from_url)],
      ["To", end(bridge.to, bridge.to_url)],
      ["Selector", code(bridge.selector)],
      ["Last error", bridge.last_error],
    ]),
    box(
      "tiles",
      tile("Forwarded", count(bridge.forwarded)),
      tile("In flight", count(bridge.in_flight)),
      tile("Rejected", count(bridge.rejected)),
      tile("Looped", count(bridge.looped)),
      tile("Failures", count(bridge.failures)),
    ),
  );
}
