// Builds and updates elements. Nothing in the console parses markup: a string is always text.

import { search } from "./api.js";

/** @param {Child[]} children @returns {(Node | string)[]} */
const flatten = (children) =>
  children.flatMap((child) => (Array.isArray(child) ? flatten(child) : child || []));

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function h(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  element.append(...flatten(children));
  return Object.assign(element, properties);
}

/**
 * Gives `parent` these children, changing as little as it can, so that focus and selection survive.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function update(parent, ...children) {
  const wanted = flatten(children).map((it) => (typeof it === "string" ? new Text(it) : it));
  const present = [...parent.childNodes];
  present.slice(wanted.length).forEach((node) => node.remove());
  wanted.forEach((node, index) => {
    const old = present[index];
    if (!old) parent.append(node);
    else if (old.nodeName !== node.nodeName) old.replaceWith(node);
    else if (old instanceof Element && node instanceof Element) patch(old, node);
    else if (old.nodeValue !== node.nodeValue) old.nodeValue = node.nodeValue;
  });
}

/** @param {Element} old @param {Element} wanted */
function patch(old, wanted) {
  for (const name of new Set([...old.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const value = wanted.getAttribute(name);
    if (value === null) old.removeAttribute(name);
    else if (value !== old.getAttribute(name)) old.setAttribute(name, value);
  }
  if (old instanceof HTMLElement && wanted instanceof HTMLElement) old.onclick = wanted.onclick;
  update(old, ...wanted.childNodes);
}

/** @param {string} className @param {Child[]} children */
export const box = (className, ...children) => h("div", { className }, children);

/** @param {Child[]} children */
export const muted = (...children) => h("span", { className: "muted" }, children);

/** @param {string | null | undefined} text */
export const code = (text) => text && h("code", {}, text);

/** @param {string} text @param {"good" | "warn" | "bad" | ""} tone */
export const badge = (text, tone = "") => h("span", { className: `badge ${tone}` }, text);

/** @param {string} page @param {Query} query */
export const href = (page, query = {}) => `#${page}${search(query)}`;

/** @param {string} page @param {Query} query @param {Child} text */
export const link = (page, query, text, className = "") =>
  h("a", { href: href(page, query), className }, text);

/** @param {string} address `queue://name` or `topic://name`. */
export function addressLink(address) {
  const [, kind = "queue", name = address] = /^(queue|topic):\/\/(.*)$/s.exec(address) ?? [];
  return link(kind, { name }, kind === "queue" ? name : address);
}

/** @param {string} text @param {() => unknown} act A failure is shown as a toast. */
export function button(text, act, className = "") {
  const onclick = async () => {
    try {
      await act();
    } catch (error) {
      toast(reasonOf(error));
    }
  };
  return h("button", { type: "button", className, onclick }, text);
}

/** @param {Child} title @param {Child} beside @param {Child[]} actions */
export const heading = (title, beside = null, ...actions) =>
  h("header", {}, h("h1", {}, title), beside, box("actions", actions));

/** @param {string} title @param {Child[]} children */
export const card = (title, ...children) =>
  h("section", { className: "card", ariaLabel: title }, h("h2", {}, title), children);

/** @param {string} label @param {string} value @param {string} [note] */
export const tile = (label, value, note) =>
  box("tile", muted(label), h("strong", {}, value), note && h("small", {}, note));

/** @param {[string, Child][]} entries Those without a value are left out. */
export const facts = (entries) =>
  h(
    "dl",
    {},
    entries.map(([key, value]) => value && [h("dt", {}, key), h("dd", {}, value)]),
  );

/** @param {string} label @param {HTMLElement} control @param {string} [hint] */
export const field = (label, control, hint) =>
  box("field", h("label", {}, h("span", {}, label), control), hint && h("small", {}, hint));

/** @param {Record<string, string>} options Labels by value. @param {string} [value] */
export const select = (options, value) =>
  h(
    "select",
    value ? { value } : {},
    Object.entries(options).map(([value, label]) => h("option", { value }, label)),
  );

/**
 * A form that shows why `submit` failed, and cannot be submitted again while it runs.
 * @param {() => Promise<unknown>} submit
 * @param {Child[]} children
 */
export function form(submit, ...children) {
  const problem = h("p", { className: "notice bad", role: "alert" });
  const element = h("form", {}, children, problem);
  element.oninput = () => (problem.textContent = "");
  element.onsubmit = async (event) => {
    event.preventDefault();
    if (element.ariaBusy) return;
    [element.ariaBusy, problem.textContent] = ["true", ""];
    await submit().catch((error) => (problem.textContent = reasonOf(error)));
    element.ariaBusy = null;
  };
  return element;
}

/** @param {string} text */
export const submitButton = (text, className = "primary") => h("button", { className }, text);

/** @param {unknown} error */
export const reasonOf = (error) => (error instanceof Error ? error.message : String(error));

/** @param {string} id @param {string} text */
export function setText(id, text) {
  const element = document.getElementById(id);
  if (element) update(element, text);
}

const TOAST_MS = 6000;
let toastTimer = 0;

/** @param {string} text */
export function toast(text) {
  setText("toast", text);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => setText("toast", ""), TOAST_MS);
}
