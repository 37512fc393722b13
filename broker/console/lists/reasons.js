// The counts of a list by reason. Each reason leads to its messages.

import { withQuery } from "../api.js";
import { bars, button, empty, h, link } from "../dom.js";
import { count } from "../format.js";
import { refill } from "../refill.js";
import { pageMemory } from "../visit.js";

const SHOWN_AT_FIRST = 8;
/** The broker's name for all beyond the first thousand kinds. No filter selects just those. */
const OTHERS = "(other reasons)";

export const reasonText = (reason) => reason || "(none given)";

export class Reasons {
  constructor(route, filters) {
    Object.assign(this, { route, filters });
    this.element = h("div", empty("Counting…"));
    this.memory = pageMemory();
    this.reasons = null;
  }

  show(reasons) {
    if (reasons === this.reasons) return;
    this.reasons = reasons;
    this.draw();
  }

  draw() {
    const { reasons, memory } = this;
    const shown = memory.showsAllReasons ? reasons : reasons.slice(0, SHOWN_AT_FIRST);
    const rows = shown.map((it) => [this.label(it.reason), it.count]);
    const toggle = async () => {
      memory.showsAllReasons = !memory.showsAllReasons;
      this.draw();
    };
    const more = button(memory.showsAllReasons ? "Show fewer" : `Show all ${count(reasons.length)} reasons`, toggle);
    more.name = "more";
    refill(this.element, [rows.length > 0 ? bars(rows, "red") : empty("Nothing to count."), reasons.length > SHOWN_AT_FIRST && h("div.turns", more)]);
  }

  label(reason) {
    if (reason === OTHERS) return h("span.soft", `${OTHERS} Filter the list to tell these apart.`);
    return link(withQuery(this.route, { ...this.filters, exact_reason: reason }), reasonText(reason));
  }
}
