// Shows the page that the address names, and keeps it fresh while the tab is visible.

import { bridgesPage } from "./bridges.js";
import { connectionPage, connectionsPage } from "./connections.js";
import { destinationPage } from "./destination.js";
import { box, h, reasonOf, setText } from "./dom.js";
import { words } from "./format.js";
import { queuesPage, subscriptionsPage, topicsPage } from "./lists.js";
import { overviewPage, sampleBroker } from "./overview.js";
import { routePage, routesPage } from "./routes.js";
import { sendPage } from "./send.js";

const REFRESH_MS = 1000;

/** @type {Record<string, (view: View) => Child | Promise<Child>>} */
const PAGES = {
  overview: overviewPage,
  queues: queuesPage,
  queue: (view) => destinationPage("queue", view),
  topics: topicsPage,
  topic: (view) => destinationPage("topic", view),
  subscriptions: subscriptionsPage,
  subscription: (view) => destinationPage("subscription", view),
  connections: connectionsPage,
  connection: connectionPage,
  routes: routesPage,
  route: routePage,
  bridges: bridgesPage,
  send: sendPage,
};

/** @type {Map<unknown, string>} What is wrong now, by who found it. */
const troubles = new Map();

/** @param {unknown} finder @param {string} [trouble] */
function report(finder, trouble) {
  if (trouble) troubles.set(finder, trouble);
  else troubles.delete(finder);
  setText("trouble", [...new Set(troubles.values())].join("\n"));
}

/**
 * Each round starts after the last has ended, so a slow broker is not asked faster than it answers.
 * @param {() => Promise<void>} refresh
 * @param {AbortSignal} [left]
 */
function repeat(refresh, left) {
  const once = async () => {
    const trouble = await refresh().then(() => undefined, reasonOf);
    if (!left?.aborted) report(refresh, trouble);
  };
  const round = async () => {
    if (left?.aborted) return;
    if (!document.hidden) await once();
    setTimeout(round, REFRESH_MS);
  };
  left?.addEventListener("abort", () => report(refresh));
  round();
  return once;
}

let visit = new AbortController();

async function navigate() {
  visit.abort();
  const { signal } = (visit = new AbortController());
  document.querySelectorAll("dialog").forEach((dialog) => dialog.close());
  const [, asked, query] = /^#?([^?]*)(.*)$/.exec(location.hash) ?? [];
  const name = Object.hasOwn(PAGES, asked) ? asked : "overview";
  const params = new URLSearchParams(query);
  document.title = `${params.get("name") ?? words(name)} · postino`;
  for (const item of document.querySelectorAll("nav a")) {
    item.ariaCurrent = [`#${name}`, `#${name}s`].includes(item.getAttribute("href") ?? "")
      ? "page"
      : null;
  }
  const content = await Promise.resolve(
    PAGES[name]({ params, live: (refresh) => repeat(refresh, signal) }),
  ).catch((error) => h("p", { className: "notice bad", role: "alert" }, reasonOf(error)));
  if (signal.aborted) return;
  const main = document.querySelector("main");
  main?.replaceChildren(box("stack", content));
  main?.focus({ preventScroll: true });
  scrollTo(0, 0);
}

addEventListener("hashchange", navigate);
repeat(sampleBroker);
navigate();
