// The page of one queue, topic or subscription.

import { deleteButton, pauseButton } from "./actions.js";
import { get } from "./api.js";
import { History } from "./chart.js";
import { badge, box, card, code, facts, h, link, muted, tile, update } from "./dom.js";
import { bytes, count, duration, words } from "./format.js";
import { health, subscriptionKind, subscriptionList, subscriptionName } from "./lists.js";
import { messageBrowser } from "./messages.js";
import { table } from "./table.js";

/** @typedef {Api["QueueDetail"] | Api["TopicDetail"] | Api["SubscriptionDetail"]} Detail */

/** @type {Column<Api["Consumer"]>[]} */
const CONSUMERS = [
  {
    title: "Client",
    cell: (it) => [
      link("connection", { id: it.connection }, it.peer ?? it.client_id ?? "this broker"),
      it.browser && [" ", badge("browser")],
      box("note", muted(it.user)),
    ],
  },
  { title: "Selector", cell: (it) => code(it.selector) },
  { title: "Credit", numeric: true, cell: (it) => count(it.credit) },
  { title: "Unacked", numeric: true, cell: (it) => count(it.unacknowledged) },
];

/** @param {Place["kind"]} kind @param {View} view */
export function destinationPage(kind, view) {
  const { name = "", topic, id } = Object.fromEntries(view.params);
  /** @type {Place} */
  const place = { kind, name, query: kind === "subscription" ? { topic, id } : { name } };
  const history = new History();
  const header = h("header", {}, h("h1", {}, name));
  const [tiles, charts, why, consumers, settings] = [
    box("tiles"),
    box("pair"),
    box(""),
    box(""),
    box(""),
  ];

  /** @type {() => Promise<void>} */
  const refresh = view.live(async () => {
    /** @type {[Detail, Api["Explanation"] | false]} */
    const [detail, explanation] = await Promise.all([
      get(kind, place.query),
      kind !== "topic" && get(`${kind}/explain`, place.query),
    ]);
    if ("topic" in detail) place.name = subscriptionName(detail);
    history.add(Date.now(), detail);
    update(
      header,
      h("h1", {}, place.name),
      badge(kind),
      health(detail),
      box(
        "actions",
        kind !== "subscription" && [
          link("send", { to: `${kind}://${name}` }, "Send a message", "button"),
          pauseButton(place, detail.paused, refresh),
        ],
        deleteButton(place, detail.depth),
      ),
    );
    update(tiles, tilesOf(detail));
    update(charts, history.charts());
    update(why, explanation && explained(explanation));
    update(settings, settingsOf(detail));
    if ("consumer_list" in detail)
      update(consumers, table(CONSUMERS, detail.consumer_list, "Nobody is consuming."));
  });

  if (kind === "topic") {
    return [
      header,
      tiles,
      card("Subscriptions", subscriptionList(view, name)),
      charts,
      card("Settings", settings),
    ];
  }
  return [
    header,
    tiles,
    card("Why messages wait", why),
    card("Messages", messageBrowser(place, refresh)),
    charts,
    box("pair", card("Consumers", consumers), card("Settings", settings)),
  ];
}

/** @param {Detail} detail */
function tilesOf({ depth, ready, unacknowledged, consumers, oldest_ms, bytes: size, counters }) {
  return [
    tile("Depth", count(depth), `${count(ready)} ready, ${bytes(size)}`),
    tile("Oldest", duration(oldest_ms)),
    tile("Consumers", count(consumers), `holding ${count(unacknowledged)}`),
    tile("Failed deliveries", count(counters.redelivered), `of ${count(counters.delivered)}`),
    tile("Dead-lettered", count(counters.dead_lettered), `${count(counters.expired)} expired`),
  ];
}

/** @param {Api["Explanation"]} explanation */
function explained({ summary, causes, disk }) {
  const items = causes.map(({ cause, text }) =>
    h("li", {}, badge(cause.replaceAll("_", " "), "warn"), h("span", {}, text)),
  );
  return [
    h("p", {}, summary),
    h("ul", { className: "causes" }, items),
    h("p", { className: "muted" }, disk.text),
  ];
}

/** @param {Detail} detail */
function settingsOf(detail) {
  /** @type {[string, Child][]} */
  const terms =
    "topic" in detail
      ? [
          ["Topic", link("topic", { name: detail.topic }, detail.topic)],
          ["Kind", subscriptionKind(detail)],
          ["Client ID", detail.client_id],
          ["User", detail.user],
          ["Selector", code(detail.selector)],
        ]
      : [];
  /** @type {[string, Child][]} */
  const policy = Object.entries({ ...detail.policy, core: detail.core }).map(([key, value]) => [
    words(key),
    value !== null && String(value),
  ]);
  return facts([...terms, ...policy]);
}
