// Keeps a part of the page up to date.

import { Outage, patiently, sleep } from "./api.js";
import { showOutage, showTrouble } from "./banners.js";
import { h } from "./dom.js";
import { moment } from "./format.js";
import { refill } from "./refill.js";
import { pageSignal } from "./visit.js";

/** A page asks less often if the answers are slow, so that it leaves the broker most of its time. */
const REST_FOR_EACH_LOAD = 10;

/** Says when a page that keeps itself up to date last did so. */
export function showUpdated(time) {
  document.getElementById("updated").textContent = time ? `Updated ${moment(time)}` : "";
}

/** Repeats `work` until the page is left. */
export async function poll(work, everyMillis) {
  const left = pageSignal();
  let durations = [0];
  let wasRefused = false;
  for (;;) {
    // One slow answer may be a pause of the broker, after which the page should be quick again.
    await sleep(Math.max(everyMillis, REST_FOR_EACH_LOAD * Math.min(...durations)));
    if (left.aborted) return;
    if (document.hidden) continue;
    const began = performance.now();
    try {
      await work();
      durations = [durations.at(-1), performance.now() - began];
      if (wasRefused) showTrouble(null);
      wasRefused = false;
    } catch (error) {
      durations = [0];
      if (error instanceof Outage) {
        showOutage(error);
      } else {
        showTrouble(error);
        wasRefused = true;
      }
    }
  }
}

/** Gives a function that loads, and draws into `box` if the data has changed. `draw` gets that function too. */
export function refresher(box, load, draw) {
  let shown = null;
  let begun = 0;
  let latestAnswered = 0;
  return async function refresh() {
    const turn = ++begun;
    const data = await load();
    // A click is lost if its button is replaced between the press and the release.
    if (turn < latestAnswered || box.querySelector("a:active, button:active")) return;
    latestAnswered = turn;
    const text = JSON.stringify(data);
    if (text !== shown) refill(box, draw(data, refresh));
    shown = text;
  };
}

/** A box that is drawn anew when what `load` gives has changed. Its `refresh` does that at once. */
export async function live(load, draw, everyMillis = 2000) {
  const box = h("div.stack");
  const loadAndSayWhen = async () => {
    const data = await load();
    showUpdated(Date.now());
    return data;
  };
  box.refresh = refresher(box, loadAndSayWhen, draw);
  await patiently(box.refresh);
  poll(box.refresh, everyMillis);
  return box;
}
