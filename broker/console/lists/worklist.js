// A list of messages on which jobs can work: dead letters, waiting retries, timers or open transactions.

import { showTrouble } from "../banners.js";
import { empty, h, section } from "../dom.js";
import { count } from "../format.js";
import { startJob } from "../jobs.js";
import { poll } from "../live.js";
import { Actions } from "./actions.js";
import { Choice } from "./choice.js";
import { FilterForm } from "./filters.js";
import { Freshness } from "./freshness.js";
import { JobWatch } from "./job_watch.js";
import { Pager } from "./pager.js";
import { Reasons, reasonText } from "./reasons.js";
import { Tally } from "./tally.js";

const CHECK_EVERY_MILLIS = 2000;

class Worklist {
  constructor(kind, owner, name, query) {
    Object.assign(this, { kind, owner, name, url: `${owner}/${kind.route}` });
    const { url } = this;
    const reload = () => this.reload();
    const kept = kind.hasReasons ? { exact_reason: query.exact_reason } : {};

    this.filters = new FilterForm({ route: url, names: kind.filters, query, kept, reload });
    this.tally = new Tally(url, this.filters.values, () => this.showTally());
    this.choice = new Choice(() => this.actions.update());
    this.reasons = new Reasons(url, this.filters.values);
    this.jobs = new JobWatch(url, (isOwn) => (isOwn ? this.reload() : this.showWhatIsLeft()).catch(showTrouble));
    this.pager = new Pager({
      url,
      filters: () => this.tally.readingFilters,
      columns: { Choose: (message) => this.choice.checkbox(message), ...kind.columns },
      advice: this.filters.isFiltered ? "None matches these filters." : `${name} has no ${kind.heading.toLowerCase()}.`,
    });
    this.actions = new Actions(this);
    this.freshness = new Freshness(reload, this.actions.harmless);
    this.actions.update();
    this.filters.form.oninput = () => this.actions.update();
  }

  /** The count may take seconds, so the rows neither wait for it nor compete with it. */
  async open() {
    await this.filters.awaitRows(this.pager);
    this.tally.count().catch((error) => {
      this.reasons.show([]);
      // If the request is at fault, the rows are refused too, and show the cause in its place.
      if (error.status >= 500) showTrouble(error);
    });
    poll(() => this.tally.check(), CHECK_EVERY_MILLIS);
  }

  /** Takes in what has joined the list since. */
  async reload() {
    this.tally.forget();
    const rows = this.pager.show([]);
    this.tally.count().catch(showTrouble);
    await rows;
    this.freshness.showLoaded();
  }

  /** After another's job. It takes in nothing new. */
  async showWhatIsLeft() {
    if (this.tally.counted) await Promise.all([this.tally.count(), this.pager.resume()]);
  }

  async start(request, promised) {
    const job = await startJob(this.owner, request, promised);
    this.choice.clear();
    // The count is out of date until the job has ended.
    this.tally.forget();
    await this.jobs.follow(job);
  }

  showTally() {
    const { counted, gone, arrived } = this.tally;
    if (counted) this.reasons.show(counted.reasons);
    const changes = [
      gone > 0 && `${count(gone)} of these ${count(counted.total)} ${gone === 1 ? "has" : "have"} ${this.kind.waysToLeave}.`,
      arrived > 0 && `It lacks ${count(arrived)} that came later.`,
    ];
    this.freshness.showChanges(changes.filter(Boolean).join(" "));
    this.actions.update();
  }
}

/**
 * Gives the parts of a page for one list of `owner`, which is the path of the group or topic called `name`.
 * `kind` describes the list. See pages/failed.js for its fields.
 */
export async function worklist(kind, owner, name, query) {
  const list = new Worklist(kind, owner, name, query);
  await list.open();
  const reason = list.filters.values.exact_reason;
  const onlyReason = reason !== undefined && empty("Only those whose last reason is ", h("strong", reasonText(reason)));
  return [
    kind.hasReasons && section("Why they last failed", list.reasons.element),
    section("", list.filters.element, onlyReason),
    section("", list.actions.element, list.jobs.element, list.freshness.element, list.pager.element),
  ];
}
