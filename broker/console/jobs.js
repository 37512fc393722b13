// How jobs are started and shown, on every page that has them.

import { call, path } from "./api.js";
import { badge, button, clip, h, link, notice, table } from "./dom.js";
import { count, moment, plural } from "./format.js";

/** What each action is called, what it has done to a message, and the list that it works on. */
const ACTIONS = {
  redrive: { name: "Redrive", done: "redriven", list: "dead-letters" },
  purge: { name: "Purge", done: "purged", list: "dead-letters" },
  retry_now: { name: "Retry now", done: "made due", list: "retries" },
  cancel_retry: { name: "Cancel retries", done: "cancelled", list: "retries" },
  cancel_timer: { name: "Cancel timers", done: "cancelled", list: "timers" },
  commit: { name: "Commit", done: "committed", list: "transactions" },
  rollback: { name: "Roll back", done: "rolled back", list: "transactions" },
};

/** For each job that was started here, the number of messages that its button named. */
const promises = new Map();
/** Ids begin again with a new data directory. */
const keyOf = (job) => `${job.id} ${job.began_at}`;
const promiseOf = (job) => promises.get(keyOf(job));

/** The route of the list that a job works on. */
export function listOf(job) {
  const owner = job.group ? path`groups/${job.group}` : path`topics/${job.topic}`;
  return `${owner}/${ACTIONS[job.action].list}`;
}

/** `owner` is the path of a group or topic. */
export async function startJob(owner, request, promised) {
  const job = await call("POST", `${owner}/jobs`, request);
  promises.set(keyOf(job), promised);
  return job;
}

const hasFallenShort = (job) => job.left > 0 || job.done < (promiseOf(job) ?? 1);

function state(job) {
  if (job.state === "running") return badge("running", "blue");
  if (job.state === "cancelled") return badge("stopped", "amber");
  if (!hasFallenShort(job)) return badge("finished", "green");
  return badge(job.done === 0 ? "did nothing" : "did only a part", "amber");
}

/** Says what has come of a job that was started here, and has ended. */
export function outcome(job) {
  const promised = promiseOf(job);
  const result = `${count(job.done)} of ${plural(promised, "message")} ${ACTIONS[job.action].done}`;
  if (job.state === "cancelled") return notice("amber", `Job ${job.id} was stopped, with ${result}.`);
  if (!hasFallenShort(job)) return notice("green", `Job ${job.id}: ${result}.`);

  const gone = promised - job.done - job.left;
  const whyGone = ACTIONS[job.action].list === "retries" ? " A retry that has failed again is a new entry, which the job leaves alone." : "";
  const whyLeft = job.to_topic ? "The topic is gone, or a message is damaged." : "A letter whose group or topic was deleted can only go to another topic.";
  return notice(
    "amber",
    h("strong", `Job ${job.id} did less than its button said: ${result}.`),
    gone > 0 && ` ${plural(gone, "message")} had already left the list.${whyGone}`,
    job.left > 0 && ` ${plural(job.left, "message")} stayed here. ${whyLeft}`,
  );
}

function description(job) {
  const details = [job.to_topic && `to ${job.to_topic}`, job.rate && `${count(job.rate)} a second`];
  return [ACTIONS[job.action].name, ...details].filter(Boolean).join(", ");
}

export function jobTable(all, refresh, advice) {
  const stop = (job) => () => call("POST", `jobs/${job.id}/cancel`).then(refresh);
  const progress = (job) => h("progress", { max: job.total || 1, value: job.seen, ariaLabel: "Progress" });
  const columns = {
    Job: (job) => `${job.id}`,
    Action: description,
    "Group or topic": (job) => link(listOf(job), job.group ?? job.topic),
    Filter: (job) => (job.filter ? h("span.wraps", job.filter) : h("span.soft", "all")),
    ...(all.some((job) => job.user) && { User: (job) => job.user }),
    Began: (job) => clip(moment(job.began_at)),
    Done: (job) => `${count(job.done)} of ${count(promiseOf(job) ?? job.total)}`,
    State: (job) =>
      h("div.marks", state(job), job.left > 0 && badge(`${count(job.left)} left behind`, "red"), job.state === "running" && progress(job)),
    "": (job) => job.state === "running" && button("Stop", stop(job)),
  };
  return table(columns, all.toReversed(), advice);
}
