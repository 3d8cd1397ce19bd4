// The first page, and the figures of the whole broker, which are gathered whichever page is open.

import { get } from "./api.js";
import { History } from "./chart.js";
import { box, card, h, heading, setText, tile, update } from "./dom.js";
import { bytes, count, duration, plural } from "./format.js";
import { FIGURES, nameColumn } from "./lists.js";
import { table } from "./table.js";

const OLDEST_SHOWN = 6;

const history = new History();
/** @type {Api["Overview"] | undefined} */
let latest;
/** @type {Api["Overview"] | undefined} */
let previous;
let redraw = () => {};

/** Takes one sample, for the side bar and the charts. */
export async function sampleBroker() {
  /** @type {Api["Overview"]} */
  const now = await get("overview");
  [previous, latest] = [latest, now];
  history.add(now.totals_time, now.totals);
  const { queues, topics, subscriptions, connections, routes } = now;
  for (const [page, number] of Object.entries({
    queues,
    topics,
    subscriptions,
    connections,
    routes,
  })) {
    setText(`count-${page}`, count(number));
  }
  const about = [
    now.user,
    `Version ${now.version}, ${now.io}`,
    `Up for ${duration(now.uptime_ms)}`,
  ];
  setText("about", about.filter(Boolean).join("\n"));
  redraw();
  if (now.disk.full) throw new Error(`Persistent messages are being refused: ${now.disk.full}`);
}

/** @param {View} view */
export function overviewPage(view) {
  const [tiles, charts, cores, oldest] = [box("tiles"), box("pair"), box(""), box("")];
  redraw = () => {
    if (!latest) return;
    update(tiles, tilesOf(latest));
    update(charts, history.charts());
    update(cores, coreTable(latest, previous ?? latest));
  };
  redraw();
  /** @type {Column<Api["Queue"]>[]} */
  const columns = [nameColumn("queue"), FIGURES.state, FIGURES.depth, FIGURES.oldest];
  view.live(async () => {
    /** @type {Api["QueuePage"]} */
    const { items } = await get("queues", { sort: "oldest_ms", limit: OLDEST_SHOWN });
    update(
      oldest,
      table(
        columns,
        items.filter((queue) => queue.depth > 0),
        "Every queue is empty.",
      ),
    );
  });
  return [
    heading("Overview"),
    tiles,
    charts,
    box("pair", card("Waiting longest", oldest), card("Cores", cores)),
  ];
}

/** @param {Api["Overview"]} overview */
function tilesOf({ totals, connections, disk, memory }) {
  const diskRoom = disk.limit_bytes
    ? `of ${bytes(disk.limit_bytes)}`
    : `${bytes(disk.free_bytes)} free`;
  const memoryRoom = memory.spilling ? "spilling to disk" : `limit ${bytes(memory.limit_bytes)}`;
  return [
    tile("Messages waiting", count(totals.depth), bytes(totals.bytes)),
    tile("Consumers", count(totals.consumers), plural(connections, "connection")),
    tile(
      "Dead-lettered",
      count(totals.counters.dead_lettered),
      `${count(totals.counters.expired)} expired`,
    ),
    tile("Disk", bytes(disk.used_bytes), diskRoom),
    tile("Memory", bytes(memory.resident_bytes), memoryRoom),
  ];
}

/** @param {Api["Overview"]} now @param {Api["Overview"]} before */
function coreTable(now, before) {
  /** @param {Api["Core"]} core @param {"cpu_seconds" | "syncs" | "sync_seconds"} key */
  const growth = (core, key) => Math.max(0, core[key] - (before.cores[core.core] ?? core)[key]);
  /** @param {Api["Core"]} core */
  const load = (core) => {
    const value = Math.min(
      1,
      (1000 * growth(core, "cpu_seconds")) / Math.max(1, now.time - before.time),
    );
    return box("load", h("meter", { value, ariaLabel: "Load" }), `${Math.round(100 * value)}%`);
  };
  /** @param {Api["Core"]} core */
  const syncTime = (core) => {
    const syncs = growth(core, "syncs");
    return syncs ? `${((1000 * growth(core, "sync_seconds")) / syncs).toFixed(1)} ms` : "–";
  };
  /** @type {Column<Api["Core"]>[]} */
  const columns = [
    { title: "Core", cell: (core) => String(core.core) },
    { title: "Load", cell: load },
    { title: "Clients", numeric: true, cell: (core) => count(core.connections) },
    { title: "Destinations", numeric: true, cell: (core) => count(core.destinations) },
    { title: "Sync", numeric: true, cell: syncTime },
  ];
  return table(columns, now.cores, "");
}
