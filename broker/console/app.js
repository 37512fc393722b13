// Shows the page that the address names.

import { withQuery } from "./api.js";
import { button, empty, handler, link, present, showTrouble, title } from "./dom.js";
import { cluster } from "./pages/cluster.js";
import { failed } from "./pages/failed.js";
import { group, groups, queues } from "./pages/groups.js";
import { jobs } from "./pages/jobs.js";
import { message } from "./pages/message.js";
import { overview } from "./pages/overview.js";
import { send } from "./pages/send.js";
import { topic, topics } from "./pages/topics.js";

const PAGES = [
  [/^$/, overview],
  [/^groups$/, groups],
  [/^groups\/([^/]+)$/, group],
  [/^groups\/([^/]+)\/(dead-letters|retries)$/, failed],
  [/^topics$/, topics],
  [/^topics\/([^/]+)$/, topic],
  [/^queues$/, queues],
  [/^jobs$/, jobs],
  [/^cluster$/, cluster],
  [/^messages$/, message],
  [/^send$/, send],
];

const main = document.querySelector("main");
let latest = 0;

async function build(route, query) {
  const [pattern, page] = PAGES.find(([pattern]) => pattern.test(route)) ?? [];
  if (!page) return [title("No such page"), empty(link("", "Go to the overview."))];
  try {
    const names = route.match(pattern).slice(1).map(decodeURIComponent);
    return await page(...names, Object.fromEntries(new URLSearchParams(query)));
  } catch (error) {
    return [title("This page cannot be shown", button("Try again", show)), empty(error.message)];
  }
}

async function show(event) {
  const [turn, [route, query]] = [++latest, location.hash.slice(2).split("?")];
  showTrouble(null);
  for (const item of document.querySelectorAll("nav a")) {
    item.ariaCurrent = item.hash.slice(2) === route.split("/")[0] ? "page" : null;
  }
  const slow = setTimeout(() => turn === latest && main.replaceChildren(empty("Loading…")), 300);
  const parts = await build(route, query);
  clearTimeout(slow);
  if (turn !== latest) return;
  main.replaceChildren(...present(parts));
  document.title = `${main.querySelector("h1").textContent} · Reentry`;
  if (event) main.focus({ preventScroll: true });
  scrollTo(0, 0);
}

document.querySelector("header form").onsubmit = handler(async (event) => {
  location.hash = withQuery("#/messages", { key: event.target.key.value.trim() });
});

/** The second half of a double click must do nothing. By then another button may be under the pointer. */
function ignoreRepeatedClick(event) {
  if (event.detail > 1 && event.target.closest("button:not(.repeats)")) {
    event.preventDefault();
    event.stopPropagation();
  }
}

addEventListener("click", ignoreRepeatedClick, { capture: true });
addEventListener("hashchange", show);
show();
