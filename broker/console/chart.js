// A line chart of the last minutes.

import { badge, h, section } from "./dom.js";
import { count } from "./format.js";

export const WINDOW_MILLIS = 120_000;
const [WIDTH, HEIGHT] = [600, 100];

function svg(name, attributes, children = []) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  Object.entries(attributes).forEach(([attribute, value]) => element.setAttribute(attribute, value));
  element.append(...children);
  return element;
}

function roundedUp(number) {
  const unit = 10 ** Math.floor(Math.log10(number));
  return [1, 2, 5, 10].find((step) => step * unit >= number) * unit;
}

/** Each sample has `at`, and a number for each of `series`, which is `{ name: tone }`. */
export function chart(heading, samples, series) {
  const [names, last] = [Object.keys(series), samples.at(-1)];
  const top = roundedUp(Math.max(1, ...samples.flatMap((sample) => names.map((name) => sample[name]))));
  const point = (name) => (sample) => `${WIDTH * (1 - (last.at - sample.at) / WINDOW_MILLIS)},${HEIGHT * (1 - sample[name] / top)}`;
  const lines = names.map((name) => svg("polyline", { class: series[name], points: samples.map(point(name)).join(" ") }));
  const frame = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": true };
  return section(
    heading,
    h("div.row", names.map((name) => badge(`${name} ${last ? count(last[name]) : "…"}`, series[name]))),
    h("div.chart", h("div.axis", h("span", count(top))), svg("svg", frame, lines), h("div.axis", h("span", "2 min ago"), h("span", "now"))),
  );
}
