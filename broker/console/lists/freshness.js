// Says when a list was loaded, and whether it has changed since.

import { button, h } from "../dom.js";
import { moment } from "../format.js";

export class Freshness {
  constructor(reload, otherButtons = []) {
    this.loaded = h("span.soft");
    this.changes = h("span", { role: "status" });
    this.element = h("div.freshness", h("p", this.loaded, " ", this.changes), button("Load again", reload), otherButtons);
    this.showLoaded();
  }

  showLoaded() {
    this.loaded.textContent = `Loaded ${moment(Date.now())}.`;
    this.showChanges("");
  }

  /** An empty text means that the list is up to date. */
  showChanges(text) {
    const shown = text && `This list is out of date. ${text}`;
    // A screen reader would say the same text again.
    if (shown !== this.changes.textContent) this.changes.textContent = shown;
    this.element.classList.toggle("stale", Boolean(text));
  }
}
