// Figures and values as people read them.

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} number */
export const count = (number) => whole.format(number);

/** @param {number} number */
export const short = (number) => compact.format(number);

/** @param {number} number @param {string} noun */
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {number} size */
export function bytes(size) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(size, 1)) / 10));
  const figure = size / 1024 ** power;
  return `${figure.toFixed(power && figure < 100 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @type {[string, number][]} */
const SPANS = [
  ["d", 86_400_000],
  ["h", 3_600_000],
  ["min", 60_000],
];

/** @param {number | null} ms */
export function duration(ms) {
  if (ms === null) return "–";
  const [unit, size] = SPANS.find(([, size]) => ms >= 2 * size) ?? ["s", 1000];
  return `${Math.floor(ms / size)} ${unit}`;
}

/** @param {number | undefined} ms Since the Unix epoch. It is shown in the reader's time zone. */
export function time(ms) {
  if (!ms) return "";
  // A larger integer is the object that parseJson makes of it, on which Date would throw.
  const date = new Date(Number.isSafeInteger(ms) ? ms : NaN);
  // Swedish writes dates as ISO 8601 does.
  return Number.isNaN(date.getTime()) ? JSON.stringify(ms) : date.toLocaleString("sv");
}

/** @param {unknown} value A string keeps its quotes, which tell "1" from 1. */
export const literal = (value) => JSON.stringify(value);

/** @param {string} key Such as `max_deliveries`. */
export const words = (key) =>
  key.replaceAll("_", " ").replace(/\b(id|ttl)\b|^./g, (it) => it.toUpperCase());
