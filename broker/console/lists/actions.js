// The buttons that act on the ticked messages of a list, or on all that were counted.

import { exists, path, withQuery } from "../api.js";
import { button, empty, h, handler } from "../dom.js";
import { count, plural } from "../format.js";
import { field, flagRefusal, readFields } from "../forms.js";
import { pageMemory } from "../visit.js";
import { wholeNumber } from "../values.js";

const SAFE_RATE = "1000";

/** What was typed as the rate of each list. It outlasts a change of the filters, and a reload. */
function rateField(label, url) {
  const key = `rate ${url}`;
  const oninput = (event) => sessionStorage.setItem(key, event.target.value);
  const value = sessionStorage.getItem(key) ?? SAFE_RATE;
  return field(label, { name: "rate", value, oninput, inputMode: "numeric", placeholder: "no limit", read: wholeNumber(1) });
}

function destinationField() {
  const memory = pageMemory();
  const oninput = (event) => (memory.toTopic = event.target.value);
  return field("To another topic", { name: "to_topic", value: memory.toTopic ?? "", oninput, placeholder: "optional", blame: /topic/i });
}

/** The buttons are never replaced. So they keep the focus, and one for the chosen never turns into one for all. */
export class Actions {
  /** `list` is a Worklist. */
  constructor(list) {
    this.list = list;
    const { kind, choice, tally } = list;
    this.isStarting = false;
    this.fields = [kind.rate && rateField(kind.rate, list.url), kind.canMove && destinationField()].filter(Boolean);

    const buttonsFor = (selection) => kind.actions.map((action) => button("", () => this.start(action, ...selection()), action.style));
    this.forChosen = buttonsFor(() => [choice.size, { entries: choice.entries }]);
    this.forAll = buttonsFor(() => [tally.remaining, tally.counted.filters]);

    const fileName = `${list.name}-${kind.route}.jsonl`;
    this.exportAll = h("a.button", { download: fileName }, "Export");
    this.exportChosen = button("", async () => choice.download(fileName));
    this.chooseNone = button("Choose none", async () => choice.clear());
    this.mustFilter = h("span.soft", "Press Filter first.");

    this.element = h(
      "div.toolbar",
      this.fields.length > 0 && h("div.options", this.fields),
      h("div.actions", h("div.row", this.forChosen), h("div.row", this.mustFilter, this.forAll)),
      empty(kind.advice),
    );
    const choosePage = button("Choose this page", async () => choice.add(list.pager.messages));
    /** Those that change nothing in the broker. The page puts them next to the rows. */
    this.harmless = [choosePage, this.filePicker(), this.chooseNone, this.exportAll, this.exportChosen];
  }

  filePicker() {
    const take = async () => {
      const [file] = input.files;
      // The same file may be picked again after it was edited.
      if (file) await this.list.choice.takeFrom(file).finally(() => (input.value = ""));
    };
    const input = h("input", { type: "file", hidden: true, onchange: handler(take) });
    return [button("Choose from an export", async () => input.click()), input];
  }

  update() {
    const { kind, choice, tally, filters, url } = this.list;
    const isBlocked = this.isStarting || filters.isUnapplied;
    const chosen = `${count(choice.size)} chosen`;
    const all = `${filters.isFiltered ? "these" : "all"} ${tally.counted ? count(tally.remaining) : "…"}`;
    for (const [nth, { verb }] of kind.actions.entries()) {
      this.forChosen[nth].textContent = `${verb} ${chosen}`;
      this.forChosen[nth].disabled = isBlocked || choice.size === 0;
      this.forAll[nth].textContent = `${verb} ${all}`;
      this.forAll[nth].disabled = isBlocked || choice.size > 0 || !tally.remaining;
    }
    this.chooseNone.disabled = choice.size === 0;
    this.mustFilter.hidden = !filters.isUnapplied;
    this.exportChosen.textContent = `Export ${chosen}`;
    this.exportChosen.hidden = choice.size === 0;
    this.exportAll.href = withQuery(`${url}/export`, tally.readingFilters);
    this.exportAll.hidden = choice.size > 0 || filters.isUnapplied;
  }

  /** Starts `action` on the `number` messages that `filters` select. */
  async start({ action, question, takesOptions }, number, filters) {
    const options = takesOptions ? readFields(this.fields) : {};
    if (!options) return;
    const what = `${plural(number, ...this.list.kind.noun)} of ${this.list.name}`;
    if (question && !confirm(question(what))) return;
    if (options.to_topic && !(await exists(path`topics/${options.to_topic}`))) {
      this.fields.at(-1).flag(`There is no topic called ${options.to_topic}. Create it first, under Topics.`);
      return;
    }
    if (options.to_topic && !confirm(`Move ${what} to the topic ${options.to_topic}? Every group that reads it gets them.`)) return;

    this.isStarting = true;
    this.update();
    try {
      await this.list.start({ action, filters, rate: options.rate || undefined, to_topic: options.to_topic || undefined }, number);
    } catch (error) {
      if (!options.to_topic || !flagRefusal(this.fields, error)) throw error;
    } finally {
      this.isStarting = false;
      this.update();
    }
  }
}
