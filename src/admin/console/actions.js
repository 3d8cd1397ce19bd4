// What an operator does to a destination or its messages, each after a confirmation.

import { call, get } from "./api.js";
import { ask } from "./dialog.js";
import { box, button, field, h, href, muted, toast, update } from "./dom.js";
import { count, plural } from "./format.js";

const JOB_POLL_MS = 400;

const JOBS = {
  purge: { verb: "Purge", done: "Purged", effect: "will be deleted for good." },
  move: { verb: "Move", done: "Moved", effect: "will go to another queue." },
  retry: {
    verb: "Retry",
    done: "Retried",
    effect: "will go back to the origin, if dead-lettered.",
  },
};

/**
 * A button that purges, moves or retries, and shows how far that has come.
 * @param {keyof JOBS} action
 * @param {Place} place
 * @param {Api["Choice"]} choice
 * @param {() => unknown} changed
 */
export function jobButton(action, place, choice, changed) {
  const { verb, done, effect } = JOBS[action];
  const scope = choice.seqs ? "" : choice.selector ? " matching" : " all";
  return button(verb + scope, () => {
    const to = h("input", { required: true, placeholder: "The name of a queue" });
    const progress = box("toolbar");
    const subject = [
      choice.seqs ? `Message ${choice.seqs.join(", ")} of ` : "Every message of ",
      h("b", {}, place.name),
      choice.selector && [" that matches ", h("code", {}, choice.selector)],
    ];
    const content = [
      h("p", {}, subject, ` ${effect} `, muted("What a consumer holds is skipped.")),
      action === "move" && field("Move to", to),
      progress,
    ];
    ask({ title: verb + scope, verb, danger: action === "purge" }, content, async () => {
      const body = { ...choice, to: to.value || undefined };
      const query = { ...place.query, wait: JOB_POLL_MS };
      const job = await follow(
        await call("POST", `${place.kind}/${action}`, query, body),
        progress,
      );
      changed();
      const outcome = `${done} ${plural(job.done, "message")}.`;
      if (job.error) throw new Error(`${outcome} Then it failed: ${job.error}`);
      toast(job.skipped ? `${outcome} Skipped ${count(job.skipped)}: ${job.skip_reason}` : outcome);
    });
  });
}

/**
 * Waits for a job to end, and stops it if its dialog is closed first.
 * @param {Api["Job"]} job
 * @param {HTMLElement} progress
 */
async function follow(job, progress) {
  while (job.state === "running") {
    const bar = h("progress", { max: Math.max(job.total, 1), value: job.scanned });
    update(progress, bar, muted(`${count(job.scanned)} of ${count(job.total)}`));
    const query = { id: job.id, wait: JOB_POLL_MS };
    job = await (progress.isConnected ? get("job", query) : call("DELETE", "job", { id: job.id }));
  }
  return job;
}

/** @param {Place} place @param {boolean} paused @param {() => unknown} changed */
export function pauseButton({ kind, query, name }, paused, changed) {
  const verb = paused ? "Resume" : "Pause";
  const effect = paused
    ? " will get messages again."
    : " will get nothing until it is resumed. Sends go on.";
  return button(verb, () =>
    ask(
      { title: `${verb} ${kind}`, verb },
      h("p", {}, "The consumers of ", h("b", {}, name), effect),
      () => call("POST", `${kind}/${verb.toLowerCase()}`, query).then(changed),
    ),
  );
}

/** @param {Place} place @param {number} depth */
export function deleteButton({ kind, query, name }, depth) {
  const question = { title: `Delete ${kind}`, verb: "Delete", danger: true };
  const effect = ` and its ${plural(depth, "message")} will be deleted for good.`;
  return button("Delete", () =>
    ask(question, h("p", {}, h("b", {}, name), effect), async () => {
      await call("DELETE", kind, query);
      location.hash = href(`${kind}s`);
    }),
  );
}

/** @param {"queue" | "topic"} kind */
export function createButton(kind) {
  return button(`New ${kind}`, () => {
    const name = h("input", { required: true });
    ask({ title: `New ${kind}`, verb: "Create" }, field("Name", name), async () => {
      await call("PUT", kind, { name: name.value });
      location.hash = href(kind, { name: name.value });
    });
  });
}
