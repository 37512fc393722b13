// A group's dead letters or waiting retries: why they failed, which they are, and what to do with them.

import { call, get, given, path, withQuery } from "../api.js";
import { bars, button, clip, empty, field, form, h, link, live, refill, section, showTrouble, table, title } from "../dom.js";
import { count, lastLine, moment, plural, sum } from "../format.js";
import { jobTable } from "./jobs.js";

const PAGE = 25;
const REASONS_SHOWN = 8;
const SAFE_RATE = 1000;
const FILTERS = { reason: "Reason has", body: "Body has", topic: "Topic", tag: "Tag", key: "Key", since: "Since", until: "Until" };
const LISTS = {
  "dead-letters": {
    heading: "Dead letters",
    noun: ["dead letter"],
    time: ["Died", (message) => message.stored_at],
    revive: ["redrive", "Redrive"],
    destroy: ["purge", "Purge"],
    advice: "Each returns once, to this group only, with its id and a fresh count of retries.",
  },
  retries: {
    heading: "Waiting retries",
    noun: ["retry", "retries"],
    time: ["Due", (message) => message.due],
    revive: ["retry_now", "Retry"],
    destroy: ["cancel_retry", "Cancel"],
    advice: "Each is delivered now, without the rest of its wait, and keeps its count.",
  },
};

class Browser {
  constructor(group, list, filters) {
    Object.assign(this, { group, filters, list: LISTS[list], url: path`groups/${group}/${list}` });
    this.isFiltered = Object.keys(filters).length > 0;
    [this.reasons, this.actions, this.rows] = [h("div", empty("Counting…")), h("div.row"), h("div")];
    this.rate = h("input", { type: "number", min: 1, value: SAFE_RATE, placeholder: "no limit" });
    this.chosen = new Set();
  }

  /** The count may take seconds, so the first page does not wait for it. */
  async reload() {
    this.chosen.clear();
    this.total = null;
    this.count().catch(showTrouble);
    await this.showPage([]);
  }

  async count() {
    const countedAt = await get("overview").then(({ now }) => now, () => new Date().toISOString());
    const reasons = await get(`${this.url}/reasons`, this.filters);
    Object.assign(this, { countedAt, total: sum(reasons, "count") });
    const row = ({ reason, count }) => [
      reason && reason !== "(other reasons)" ? link(withQuery(this.url, { ...this.filters, reason }), reason) : h("span.soft", reason || "(none given)"),
      count,
    ];
    const rest = reasons.slice(REASONS_SHOWN);
    const others = rest.length ? [[h("span.soft", plural(rest.length, "other reason")), sum(rest, "count")]] : [];
    refill(this.reasons, reasons.length ? bars([...reasons.slice(0, REASONS_SHOWN).map(row), ...others], "red") : empty("Nothing to count."));
    this.showActions();
  }

  /** `cursors` lead from the first page to this one. */
  async showPage(cursors) {
    let page = { messages: [], next: cursors.at(-1) };
    do page = await get(this.url, { ...this.filters, limit: PAGE, from: page.next });
    while (page.next && page.messages.length === 0);
    const choose = ({ id }) => (event) => {
      this.chosen[event.target.checked ? "add" : "delete"](id);
      this.showActions();
    };
    const columns = {
      Choose: (it) => h("input", { type: "checkbox", checked: this.chosen.has(it.id), disabled: !it.id, onchange: choose(it), ariaLabel: `Choose ${it.id}` }),
      Message: (it) => (it.id ? link(withQuery("messages", { key: it.id, topic: it.topic }), clip(it.keys[0] ?? it.id)) : "(damaged)"),
      Topic: (it) => it.topic,
      Tries: (it) => it.attempts?.length ?? 0,
      [this.list.time[0]]: (it) => clip(moment(this.list.time[1](it))),
      "Last reason": (it) => clip(lastLine(it.attempts?.at(-1)?.reason ?? "")),
      Body: (it) => h("span.code", clip(it.body ?? "(binary)")),
    };
    const advice = this.isFiltered ? "None matches these filters." : `The group ${this.group} has no ${this.list.heading.toLowerCase()}.`;
    const turn = (text, to) => Object.assign(button(text, () => this.showPage(to)), { disabled: !to });
    const hasPages = cursors.length > 0 || page.next;
    const turns = hasPages && h("div.row", turn("Previous", cursors.length && cursors.slice(0, -1)), turn("Next", page.next && [...cursors, page.next]));
    refill(this.rows, [table(columns, page.messages, advice), turns]);
    this.showActions();
  }

  showActions() {
    const [number, { revive, destroy, noun }] = [this.chosen.size || this.total, this.list];
    const which = this.chosen.size ? `${count(number)} chosen` : `${this.isFiltered ? "these" : "all"} ${number === null ? "…" : count(number)}`;
    const mustAsk = () => confirm(`Remove ${plural(number, ...noun)} of ${this.group} for good?`);
    const buttons = [
      button(`${revive[1]} ${which}`, () => this.start(revive[0], this.rate.value), "primary"),
      button(`${destroy[1]} ${which}`, async () => mustAsk() && this.start(destroy[0]), "danger"),
    ];
    buttons.forEach((button) => (button.disabled = !number || this.hasUnappliedFilter));
    const download = h("a.button", { href: withQuery(`${this.url}/export`, this.filters), download: `${this.group}.jsonl` }, "Export");
    refill(this.actions, this.hasUnappliedFilter ? [buttons, h("span.soft", "Press Filter first.")] : [buttons[0], download, buttons[1]]);
  }

  async start(action, rate) {
    if (!this.rate.reportValidity()) return;
    // What has failed since the count was not in the number on the button.
    const filters = { until: this.countedAt, ...this.filters, ...(this.chosen.size ? { ids: [...this.chosen] } : {}) };
    this.started = await call("POST", path`groups/${this.group}/jobs`, { action, filters, rate: Number(rate) || undefined });
    await this.jobs.refresh();
  }

  /** Shows the jobs that run and the one begun here, and loads the list again once one has ended. */
  async watchJobs() {
    const running = new Set();
    const load = async () => {
      const all = (await get("jobs")).filter((job) => job.group === this.group);
      if (this.started && !this.started.isKnown) running.add(this.started.id);
      if (this.started) this.started.isKnown = true;
      all.filter((job) => job.state === "running").forEach((job) => running.add(job.id));
      if (all.filter((job) => job.state !== "running" && running.delete(job.id)).length) await this.reload();
      return all.filter((job) => job.state === "running" || job.id === this.started?.id);
    };
    this.jobs = await live(load, (all, refresh) => all.length > 0 && section("Jobs", jobTable(all, refresh)), 700);
    return this.jobs;
  }
}

export async function failed(group, list, query) {
  const filters = given(Object.fromEntries(Object.keys(FILTERS).map((name) => [name, query[name]])));
  const browser = new Browser(group, list, filters);
  const [jobs] = await Promise.all([browser.watchJobs(), browser.reload()]);
  const input = ([name, label]) => field(label, { name, value: filters[name] ?? "", placeholder: /since|until/.test(name) ? "2h, or a time" : "" });
  const apply = (values) => (location.hash = withQuery(`#/${browser.url}`, values));
  const clear = browser.isFiltered && h("a.button", { href: `#/${browser.url}` }, "Clear");
  const filterForm = form("form.row", apply, Object.entries(FILTERS).map(input), h("button", "Filter"), clear);
  filterForm.oninput = () => {
    browser.hasUnappliedFilter = [...new FormData(filterForm)].some(([name, value]) => value !== (filters[name] ?? ""));
    browser.showActions();
  };
  const other = Object.keys(LISTS).find((name) => name !== list);
  return [
    title(`${browser.list.heading} of ${group}`, link(path`groups/${group}/${other}`, LISTS[other].heading), "·", link(path`groups/${group}`, "The group")),
    section("Why they last failed", browser.reasons),
    section("", filterForm),
    jobs,
    section("", h("div.toolbar", h("div.row", h("label.rate", "Messages a second", browser.rate), browser.actions), empty(browser.list.advice)), browser.rows),
  ];
}
