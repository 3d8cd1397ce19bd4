// Line charts of the last few minutes. The history lives in the page, and starts when it is opened.

import { box, h } from "./dom.js";
import { count, duration, short } from "./format.js";

const SPAN_MS_MIN = 30_000;
const SPAN_MS_MAX = 300_000;

/** @typedef {{time: number, value: number}} Point */

/** The recent depth and rates of a backlog, or of the whole broker. */
export class History {
  /** @type {{time: number, figures: Api["Figures"]}[]} */
  samples = [];

  /** @param {number} time @param {Api["Figures"]} figures */
  add(time, figures) {
    if (time === this.samples.at(-1)?.time) return;
    this.samples = this.samples.filter((old) => old.time < time && old.time >= time - SPAN_MS_MAX);
    this.samples.push({ time, figures });
  }

  /** @param {"depth" | "unacknowledged"} key @returns {Point[]} */
  level(key) {
    return this.samples.map(({ time, figures }) => ({ time, value: figures[key] }));
  }

  /** @param {keyof Api["Counters"]} key @returns {Point[]} Per second. */
  rate(key) {
    return this.samples.slice(1).map(({ time, figures }, index) => {
      const before = this.samples[index];
      // A counter falls when the broker restarts.
      const growth = Math.max(0, figures.counters[key] - before.figures.counters[key]);
      return { time, value: (1000 * growth) / (time - before.time) };
    });
  }

  charts() {
    return [
      chart("Messages per second", {
        In: this.rate("enqueued"),
        Out: this.rate("acknowledged"),
        Failed: this.rate("redelivered"),
      }),
      chart("Depth", {
        Waiting: this.level("depth"),
        Unacknowledged: this.level("unacknowledged"),
      }),
    ];
  }
}

/** @param {string} tag @param {Record<string, string>} attributes @param {Element[]} children */
function svg(tag, attributes, children = []) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, value));
  element.append(...children);
  return element;
}

/** @param {number} highest @returns {number} A round figure above it, whose half is whole. */
function ceiling(highest) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(highest, 1)));
  return unit * ([2, 4, 6, 8, 10].find((step) => step * unit > highest) ?? 10);
}

/** @param {string} title @param {Record<string, Point[]>} series */
function chart(title, series) {
  const all = Object.values(series).flat();
  const end = Math.max(0, ...all.map((point) => point.time));
  const span = Math.max(SPAN_MS_MIN, ...all.map((point) => end - point.time));
  const top = ceiling(Math.max(0, ...all.map((point) => point.value)));
  const x = (/** @type {Point} */ point) => 100 - (100 * (end - point.time)) / span;
  const lines = Object.values(series).map((points, index) => {
    const line = points.map((point) => `${x(point)},${100 - (100 * point.value) / top}`).join(" ");
    const area = points.length ? `${x(points[0])},100 ${line} 100,100` : "";
    const shapes = [svg("polygon", { points: area }), svg("polyline", { points: line })];
    return svg("g", { class: `series-${index}` }, shapes);
  });
  const legend = Object.entries(series).map(([name, points], index) =>
    h(
      "span",
      { className: `key series-${index}` },
      `${name} `,
      h("b", {}, count(points.at(-1)?.value ?? 0)),
    ),
  );
  const labels = (/** @type {string[]} */ ...texts) => texts.map((text) => h("span", {}, text));
  const frame = { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" };
  return h(
    "section",
    { className: "card chart", ariaLabel: title },
    box("legend", h("h2", {}, title), legend),
    box(
      "plot",
      box("y", labels(short(top), short(top / 2), "0")),
      svg("svg", frame, [svg("path", { d: "M0 0H100M0 50H100M0 100H100" }), ...lines.reverse()]),
      box("x", labels(`${duration(span)} ago`, "now")),
    ),
  );
}
