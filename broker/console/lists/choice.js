// The messages that are ticked. They are known by their entries, because several may share an id.

import { h } from "../dom.js";
import { pageMemory } from "../visit.js";

/** The browser reads the file after the click has returned. */
const KEEP_DOWNLOAD_MILLIS = 60_000;

function parseExport(text) {
  const messages = [];
  for (const [index, line] of text.split("\n").entries()) {
    if (!line.trim()) continue;
    let message;
    try {
      message = JSON.parse(line);
    } catch {
      throw new Error(`Nothing was chosen, because line ${index + 1} of the file is not JSON.`);
    }
    if (typeof message?.entry !== "string") throw new Error(`Nothing was chosen, because line ${index + 1} of the file has no "entry".`);
    messages.push(message);
  }
  if (messages.length === 0) throw new Error("Nothing was chosen, because the file is empty.");
  return messages;
}

export class Choice {
  constructor(onChange) {
    this.onChange = onChange;
    /** Each ticked message, by its entry. It may be on another page, or may have gone. */
    this.messages = pageMemory().chosen ??= new Map();
  }

  get size() {
    return this.messages.size;
  }

  get entries() {
    return [...this.messages.keys()];
  }

  checkbox(message) {
    const { entry } = message;
    const onchange = (event) => {
      if (event.target.checked) {
        this.messages.set(entry, message);
      } else {
        this.messages.delete(entry);
      }
      this.onChange();
    };
    const state = { checked: this.messages.has(entry), disabled: !entry };
    return h("label.tick", h("input", { type: "checkbox", name: entry ?? "", ariaLabel: `Choose ${message.keys[0] ?? message.id}`, onchange, ...state }));
  }

  add(messages) {
    for (const message of messages) {
      if (message.entry) this.messages.set(message.entry, message);
    }
    this.showTicks();
  }

  /** Ticks the entries that an export names, in place of any others. */
  async takeFrom(file) {
    const messages = parseExport(await file.text());
    this.messages.clear();
    this.add(messages);
  }

  clear() {
    this.messages.clear();
    this.showTicks();
  }

  showTicks() {
    for (const box of document.querySelectorAll(".tick input")) box.checked = this.messages.has(box.name);
    this.onChange();
  }

  /** A list gives each message just as an export does, so the broker need not be asked. */
  download(name) {
    const lines = [...this.messages.values()].map((message) => `${JSON.stringify(message)}\n`);
    const href = URL.createObjectURL(new Blob(lines, { type: "application/x-ndjson" }));
    h("a", { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), KEEP_DOWNLOAD_MILLIS);
  }
}
