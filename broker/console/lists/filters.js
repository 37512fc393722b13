// The form that filters a list of messages. The filters are in the page's address.

import { given, sleep, withQuery } from "../api.js";
import { showTrouble } from "../banners.js";
import { buttonLink, h } from "../dom.js";
import { field, fieldsIn, flagRefusal, form } from "../forms.js";
import { pastTime, place } from "../values.js";

const WAIT_FOR_ROWS_MILLIS = 250;

const FIELDS = {
  reason: ["Reason has", { isVerbatim: true }],
  body: ["Body has", { isVerbatim: true }],
  topic: ["Topic", {}],
  tag: ["Tag", { blame: /\btag\b/i }],
  key: ["Key", {}],
  id: ["Id", {}],
  sql: ["Properties match", { placeholder: "region = 'eu'", blame: /sql|filter/i, isWide: true }],
  since: ["Since", { placeholder: "2h, or a time", read: pastTime, isWide: true }],
  until: ["Until", { placeholder: "2h, or a time", read: pastTime, isWide: true }],
  start: ["Start at", { placeholder: "oldest, 2h, or a time", read: place("oldest"), isWide: true }],
};

export class FilterForm {
  /** `names` are the filters that have a field. `kept` are others, which stay as they are. */
  constructor({ route, names, query, kept = {}, reload }) {
    this.values = given({ ...Object.fromEntries(names.map((name) => [name, query[name]])), ...kept });
    this.isFiltered = Object.keys(this.values).length > 0;

    const apply = async (values) => {
      const before = location.hash;
      location.hash = withQuery(`#/${route}`, { ...values, ...kept });
      if (location.hash !== before) return;
      // What was typed may differ from the filter, if only by a space.
      for (const { control } of fieldsIn(this.form)) control.value = this.values[control.name] ?? "";
      await reload();
    };
    const input = (name) => {
      const [label, options] = FIELDS[name];
      return field(label, { name, value: this.values[name] ?? "", ...options });
    };
    const buttons = h("div.row.beside", h("button", "Filter"), this.isFiltered && buttonLink(route, "Clear"));
    this.form = form("form.filters", apply, names.map(input), buttons);
    // On a phone the fields would fill the screen.
    const open = names.some((name) => this.values[name]) || matchMedia("(min-width: 44rem)").matches;
    this.element = h("details", { open }, h("summary", "Filters"), this.form);
  }

  /** Whether something was typed that the list does not follow yet. */
  get isUnapplied() {
    return fieldsIn(this.form).some((one) => one.isChanged());
  }

  /**
   * Waits a moment for the first rows of `pager`, and gives up the whole page if they are refused for another
   * cause than a filter. A search that takes longer goes on while the page is shown.
   */
  async awaitRows(pager) {
    const loading = pager.resume().catch((error) => {
      if (!flagRefusal(fieldsIn(this.form), error)) throw error;
      pager.element.replaceChildren();
    });
    // Back scrolls to where the page was left, which needs the rows.
    if (pager.wasShownBefore) return loading;
    await Promise.race([loading, sleep(WAIT_FOR_ROWS_MILLIS)]);
    loading.catch((error) => {
      pager.element.replaceChildren();
      showTrouble(error);
    });
  }
}
