// The count of a list. It fixes which messages "all" means, so that a button never acts on more than it says.

import { get, patiently } from "../api.js";

export class Tally {
  constructor(url, filters, onChange) {
    Object.assign(this, { url: `${url}/count`, filters, onChange });
    /** The last count, with the filters that select just what it counted. Null while one is due. */
    this.counted = null;
    /** How many of the counted messages have left the list since, and how many others have joined it. */
    this.gone = 0;
    this.arrived = 0;
    this.turn = 0;
  }

  /** The filters for reading what has been counted. `except` may be too long for an address, and only a job needs it. */
  get readingFilters() {
    return { ...(this.counted?.filters ?? this.filters), except: undefined };
  }

  get remaining() {
    return this.counted && this.counted.total - this.gone;
  }

  forget() {
    this.turn += 1;
    Object.assign(this, { counted: null, gone: 0, arrived: 0 });
    this.onChange();
  }

  /** Unless the last count was forgotten, this takes in nothing new, so a number cannot grow under the pointer. */
  async count() {
    const turn = ++this.turn;
    const counted = await patiently(() => get(this.url, this.readingFilters));
    if (turn !== this.turn) return;
    Object.assign(this, { counted, gone: 0 });
    this.onChange();
  }

  /** Finds out what has changed. The total alone would not tell, as a retry that fails again leaves and joins. */
  async check() {
    const { counted, readingFilters } = this;
    if (!counted) return;
    const now = await get(this.url, { ...readingFilters, as_of: undefined });
    const mayHaveGrown = now.filters.as_of !== readingFilters.as_of;
    const old = mayHaveGrown ? await get(this.url, readingFilters) : now;
    if (counted !== this.counted) return;
    this.gone = Math.max(0, counted.total - old.total);
    this.arrived = Math.max(0, now.total - old.total);
    this.onChange();
  }
}
