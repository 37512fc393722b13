import { call, get, path } from "../api.js";
import { badge, button, h, link, live, section, table, title } from "../dom.js";
import { count, moment } from "../format.js";

const NAMES = { redrive: "Redrive", purge: "Purge", retry_now: "Retry now", cancel_retry: "Cancel retries" };
const TONES = { running: "blue", finished: "green", cancelled: "amber" };

export function jobTable(all, refresh, advice) {
  const stop = (job) => () => call("POST", `jobs/${job.id}/cancel`).then(refresh);
  const columns = {
    Job: (job) => `${NAMES[job.action]}${job.rate ? `, ${count(job.rate)} a second` : ""}`,
    Group: (job) => link(path`groups/${job.group}`, job.group),
    Began: (job) => moment(job.began_at),
    Done: (job) => job.done,
    State: (job) => [badge(job.state, TONES[job.state]), job.left > 0 && badge(`${count(job.left)} had nowhere to return to`, "red")],
    Progress: (job) => h("progress", { max: job.total || 1, value: job.state === "finished" ? job.total || 1 : job.seen, ariaLabel: "Progress" }),
    "": (job) => job.state === "running" && button("Stop", stop(job)),
  };
  return table(columns, all.toReversed(), advice);
}

export async function jobs() {
  const advice = "There are none yet. A redrive or purge of a group's dead letters shows here, with its progress.";
  return [title("Jobs"), await live(() => get("jobs"), (all, refresh) => section("", jobTable(all, refresh, advice)), 1000)];
}
