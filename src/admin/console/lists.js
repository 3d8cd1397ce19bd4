// The pages that list queues, topics and subscriptions.

import { createButton } from "./actions.js";
import { badge, box, code, heading, link, muted } from "./dom.js";
import { bytes, count, duration } from "./format.js";
import { pagedList } from "./table.js";

/** A backlog whose oldest message has waited this long is marked as slow. */
const SLOW_MS = 60_000;

/** @typedef {Api["Figures"] & {paused: boolean}} Backlog */

/** @param {Backlog} backlog */
export function health({ paused, depth, consumers, oldest_ms }) {
  if (paused) return badge("paused", "warn");
  if (consumers === 0) return depth > 0 ? badge("no consumer", "bad") : badge("idle");
  return (oldest_ms ?? 0) > SLOW_MS ? badge("slow", "warn") : badge("active", "good");
}

/** @satisfies {Record<string, Column<Backlog>>} */
export const FIGURES = {
  state: { title: "State", cell: health },
  depth: { title: "Depth", sort: "depth", numeric: true, cell: (it) => count(it.depth) },
  held: {
    title: "Unacked",
    sort: "unacknowledged",
    numeric: true,
    cell: (it) => count(it.unacknowledged),
  },
  oldest: {
    title: "Oldest",
    sort: "oldest_ms",
    numeric: true,
    cell: (it) => duration(it.oldest_ms),
  },
  consumers: {
    title: "Consumers",
    sort: "consumers",
    numeric: true,
    cell: (it) => count(it.consumers),
  },
  size: { title: "Size", sort: "bytes", numeric: true, cell: (it) => bytes(it.bytes) },
  enqueued: {
    title: "In",
    sort: "enqueued",
    numeric: true,
    cell: (it) => count(it.counters.enqueued),
  },
  out: {
    title: "Out",
    sort: "acknowledged",
    numeric: true,
    cell: (it) => count(it.counters.acknowledged),
  },
};

/** @param {"queue" | "topic"} kind @returns {Column<{name: string}>} */
export const nameColumn = (kind) => ({
  title: "Name",
  sort: "name",
  cell: ({ name }) => link(kind, { name }, name),
});

/** @param {Api["Subscription"]} subscription */
export const subscriptionName = ({ name, id }) => name ?? `Subscription ${id}`;

/** @param {Api["Subscription"]} subscription */
export const subscriptionKind = ({ durable, shared }) =>
  [shared && "shared", durable ? "durable" : "not durable"].filter(Boolean).join(", ");

/** @param {View} view */
export function queuesPage(view) {
  /** @type {Column<Api["Queue"]>[]} */
  const columns = [nameColumn("queue"), ...Object.values(FIGURES)];
  return [
    heading("Queues", null, createButton("queue")),
    box("card", pagedList(view, "queues", columns)),
  ];
}

/** @param {View} view */
export function topicsPage(view) {
  /** @type {Column<Api["Topic"]>[]} */
  const columns = [
    nameColumn("topic"),
    FIGURES.state,
    { title: "Subscriptions", numeric: true, cell: (topic) => count(topic.subscriptions) },
    FIGURES.depth,
    FIGURES.oldest,
    FIGURES.consumers,
    { title: "Received", numeric: true, cell: (topic) => count(topic.received) },
    { title: "Unwanted", numeric: true, cell: (topic) => count(topic.unwanted) },
  ];
  return [
    heading("Topics", null, createButton("topic")),
    box("card", pagedList(view, "topics", columns)),
  ];
}

/** @param {View} view @param {string} [topic] */
export function subscriptionList(view, topic) {
  /** @type {Column<Api["Subscription"]>[]} */
  const columns = [
    {
      title: "Name",
      sort: "name",
      cell: (it) => [
        link("subscription", { topic: it.topic, id: it.id }, subscriptionName(it)),
        box("note", muted(it.client_id)),
      ],
    },
    {
      title: "Topic",
      cell: (it) => [link("topic", { name: it.topic }, it.topic), box("note", code(it.selector))],
    },
    { title: "Kind", cell: subscriptionKind },
    FIGURES.state,
    FIGURES.depth,
    FIGURES.oldest,
    FIGURES.consumers,
  ];
  return pagedList(view, "subscriptions", columns, { topic });
}

/** @param {View} view */
export const subscriptionsPage = (view) => [
  heading("Subscriptions"),
  box("card", subscriptionList(view)),
];
