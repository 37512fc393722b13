// Shows a list of messages one page at a time.

import { get, patiently } from "../api.js";
import { button, empty, h, table } from "../dom.js";
import { refill } from "../refill.js";
import { pageMemory } from "../visit.js";

const PAGE = 25;

export class Pager {
  /** `filters` gives the parameters of a request. `advice` is shown in place of an empty list. */
  constructor({ url, filters, columns, advice }) {
    Object.assign(this, { url, filters, columns, advice });
    this.element = h("div.rows", empty("Searching…"));
    this.memory = pageMemory();
    this.wasShownBefore = Boolean(this.memory.cursors);
    /** The messages on the page that is shown. */
    this.messages = [];
    this.loadsBegun = 0;
  }

  /** Shows the page that was shown last in this visit, or else the first. */
  resume() {
    return this.show(this.memory.cursors ?? []);
  }

  /** `cursors` lead from the first page to this one. */
  async show(cursors) {
    const turn = ++this.loadsBegun;
    let page = { messages: [], next: cursors.at(-1) };
    // The broker looks through only so many messages for one answer.
    do {
      page = await patiently(() => get(this.url, { ...this.filters(page.next), limit: PAGE, from: page.next }));
      if (turn !== this.loadsBegun) return;
    } while (page.next && page.messages.length === 0);

    this.memory.cursors = cursors;
    this.messages = page.messages;
    const advice = cursors.length > 0 ? "There are no more." : this.advice;
    refill(this.element, [table(this.columns, page.messages, advice), this.turns(cursors, page.next)]);
  }

  turns(cursors, next) {
    if (cursors.length === 0 && !next) return null;
    const back = button("Previous", () => this.show(cursors.slice(0, -1)), "repeats");
    const forward = button("Next", () => this.show([...cursors, next]), "repeats");
    back.disabled = cursors.length === 0;
    forward.disabled = !next;
    return h("div.row.turns", back, forward, h("span.soft", `Page ${cursors.length + 1}`));
  }
}
