// The pieces that pages are made of. Text only ever becomes a text node, never markup.

import { showTrouble } from "./banners.js";
import { count } from "./format.js";

/** `h("a.button", { href }, "text")` makes an element with classes, properties and children. */
export function h(selector, ...rest) {
  const [name, ...classes] = selector.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes.filter(Boolean));
  if (rest[0]?.constructor === Object) Object.assign(element, rest.shift());
  element.append(...present(rest));
  return element;
}

export const present = (children) => [children].flat(Infinity).filter((child) => child || child === 0);

export const link = (route, ...children) => h("a", { href: `#/${route}` }, children);
export const badge = (text, tone = "") => h(`span.badge.${tone}`, text);
export const clip = (text) => h("span.clip", { title: text.slice(0, 1000) }, text.slice(0, 200));
export const empty = (...advice) => h("p.empty", advice);
export const section = (heading, ...children) => h("section", heading && h("h2", heading), children);
export const title = (text, ...actions) => h("div.title", h("h1", text), actions);
export const tile = (name, value, tone = "") => h(`div.tile.${tone}`, h("span.soft", name), h("strong", value));
export const notice = (tone, ...children) => h(`p.notice.${tone}`, children);
export const buttonLink = (route, text) => h("a.button", { href: `#/${route}` }, text);

/** Links to the pages that belong together, as `{ text: route }`. */
export function tabs(routes) {
  const shown = decodeURIComponent(location.hash.slice(2).split("?")[0]);
  const tab = ([text, route]) => h("a", { href: `#/${route}`, ariaCurrent: decodeURIComponent(route) === shown ? "page" : null }, text);
  return h("nav.tabs", { ariaLabel: "Related pages" }, Object.entries(routes).map(tab));
}

export const facts = (pairs) =>
  h("dl", Object.entries(pairs).map(([name, value]) => present(value).length > 0 && [h("dt", name), h("dd", value)]));

const NUMBER = /^[\d,.]+( (s|min|h|d|B|.iB|of [\d,.]+))?$/;

/** Columns are `{ heading: cell }`. A number is set to the right. */
export function table(columns, rows, advice) {
  if (rows.length === 0) return empty(advice);
  const headings = Object.keys(columns);
  const cells = rows.map((row) => Object.values(columns).map((cell) => cell(row)));
  const style = (nth) => (nth > 0 && NUMBER.test(cells[0][nth]?.textContent ?? cells[0][nth]) ? "number" : "");
  const cell = (value, nth) => {
    const element = h(`td.${style(nth)}`, typeof value === "number" ? count(value) : present(value));
    element.dataset.heading = headings[nth];
    return element;
  };
  const head = h("thead", h("tr", headings.map((heading, nth) => h(`th.${style(nth)}`, { scope: "col" }, heading))));
  return h("div.scroll", h("table", head, h("tbody", cells.map((row) => h("tr", row.map(cell))))));
}

/** Rows are `[label, number]`. */
export function bars(rows, tone) {
  const most = Math.max(1, ...rows.map(([, number]) => number));
  const row = ([label, number]) => {
    const filled = h("span");
    filled.style.width = number ? `max(3px, ${(100 * number) / most}%)` : "0";
    return [label, h("div.bar", filled), h(`span.number.${number ? "" : "soft"}`, count(number))];
  };
  return h(`div.bars.${tone}`, rows.map(row));
}

/** A handler that cannot be started twice, and shows its error. */
export function handler(work) {
  let isBusy = false;
  return async (event) => {
    event.preventDefault();
    if (isBusy) return;
    isBusy = true;
    showTrouble(null);
    await work(event).catch(showTrouble);
    isBusy = false;
  };
}

export const button = (text, work, style = "") => h(`button.${style}`, { type: "button", onclick: handler(work) }, text);
