// Modal dialogs. The browser traps the focus in them, and closes them on Escape.

import { box, button, form, h, submitButton } from "./dom.js";

/** @param {string} title @param {Child} actions Beside the title. @param {Child[]} children */
export function openDialog(title, actions, ...children) {
  const dialog = h(
    "dialog",
    { ariaLabel: title },
    box("toolbar", h("h2", {}, title), actions),
    children,
  );
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/**
 * Asks before it acts, and stays open with the reason if that fails. Cancel comes before the button
 * that acts, so that it has the focus and a stray Enter destroys nothing.
 * @param {{title: string, verb: string, danger?: boolean}} question
 * @param {Child} content
 * @param {() => Promise<unknown>} act
 */
export function ask({ title, verb, danger }, content, act) {
  const buttons = box(
    "actions",
    button("Cancel", () => dialog.close()),
    submitButton(verb, danger ? "danger" : "primary"),
  );
  const dialog = openDialog(
    title,
    null,
    form(() => act().then(() => dialog.close()), content, buttons),
  );
}
