// Shows the jobs that run on a list, and the last one that was started on this page.

import { get } from "../api.js";
import { h } from "../dom.js";
import { jobTable, listOf, outcome } from "../jobs.js";
import { poll, refresher } from "../live.js";
import { pageMemory } from "../visit.js";

const EVERY_MILLIS = 700;

export class JobWatch {
  /** `onEnd` is told of a job's end, and whether it was the one started here. */
  constructor(route, onEnd) {
    Object.assign(this, { route, onEnd });
    this.element = h("div.stack.jobs");
    this.memory = pageMemory();
    /** The ids of the jobs whose end has yet to be seen. */
    this.awaited = new Set();
    this.refresh = refresher(this.element, () => this.load(), (jobs) => this.draw(jobs));
    // A failure shows at the next poll.
    this.refresh().catch(() => {});
    poll(this.refresh, EVERY_MILLIS);
  }

  follow(job) {
    this.memory.jobId = job.id;
    this.awaited.add(job.id);
    return this.refresh();
  }

  async load() {
    const jobs = (await get("jobs")).filter((job) => listOf(job) === this.route);
    const isOwn = (job) => job.id === this.memory.jobId;
    const ended = [];
    for (const job of jobs) {
      if (job.state === "running") {
        this.awaited.add(job.id);
      } else if (this.awaited.delete(job.id)) {
        ended.push(job);
      }
    }
    if (ended.length > 0) this.onEnd(ended.some(isOwn));
    return jobs.filter((job) => job.state === "running" || isOwn(job));
  }

  draw(jobs) {
    const ended = jobs.find((job) => job.state !== "running");
    return jobs.length > 0 && [ended && h("div", { role: "status" }, outcome(ended)), jobTable(jobs, this.refresh)];
  }
}
