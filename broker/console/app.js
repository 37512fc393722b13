// Shows the page that the address names.

import { watchBroker, withQuery } from "./api.js";
import { showTrouble } from "./banners.js";
import { button, empty, handler, link, title } from "./dom.js";
import { showUpdated } from "./live.js";
import { cluster } from "./pages/cluster.js";
import { failed } from "./pages/failed.js";
import { group } from "./pages/group.js";
import { groupRules, newGroup } from "./pages/group_rules.js";
import { groups, queues } from "./pages/groups.js";
import { jobs } from "./pages/jobs.js";
import { message } from "./pages/message.js";
import { overview } from "./pages/overview.js";
import { producers } from "./pages/producers.js";
import { send, sendFile } from "./pages/send.js";
import { topic } from "./pages/topic.js";
import { topicMessages } from "./pages/topic_messages.js";
import { newTopic, topicSettings } from "./pages/topic_settings.js";
import { hiddenTopics, topics } from "./pages/topics.js";
import { withheld } from "./pages/withheld.js";
import { noteFocus, refill } from "./refill.js";
import { beginVisit, pageSignal } from "./visit.js";

/** The route of each page, the function that builds it, and the item of the menu that it is under. */
const PAGES = [
  [/^$/, overview, ""],
  [/^groups$/, groups, "groups"],
  [/^new-group$/, newGroup, "groups"],
  [/^groups\/([^/]+)$/, group, "groups"],
  [/^groups\/([^/]+)\/rules$/, groupRules, "groups"],
  [/^groups\/([^/]+)\/(dead-letters|retries)$/, failed, "groups"],
  [/^topics$/, topics, "topics"],
  [/^hidden-topics$/, hiddenTopics, "topics"],
  [/^new-topic$/, newTopic, "topics"],
  [/^topics\/([^/]+)$/, topic, "topics"],
  [/^topics\/([^/]+)\/messages$/, topicMessages, "topics"],
  [/^topics\/([^/]+)\/settings$/, topicSettings, "topics"],
  [/^topics\/([^/]+)\/(timers|transactions)$/, withheld, "topics"],
  [/^queues$/, queues, "queues"],
  [/^producers$/, producers, "producers"],
  [/^jobs$/, jobs, "jobs"],
  [/^cluster$/, cluster, "cluster"],
  [/^messages$/, message],
  [/^send$/, send, "send"],
  [/^send\/file$/, sendFile, "send"],
];
const SAY_LOADING_AFTER_MILLIS = 300;

const main = document.querySelector("main");
let shownRoute = null;

async function build(route, query) {
  const [pattern, page, menuItem] = PAGES.find(([pattern]) => pattern.test(route)) ?? [];
  for (const item of document.querySelectorAll("header nav a")) {
    item.ariaCurrent = item.hash.slice(2) === menuItem ? "page" : null;
  }
  if (!page) return [title("No such page"), empty(link("", "Go to the overview."))];
  try {
    const names = route.match(pattern).slice(1).map(decodeURIComponent);
    return await page(...names, Object.fromEntries(new URLSearchParams(query)));
  } catch (error) {
    return [title("This page cannot be shown", button("Try again", show)), empty(error.message)];
  }
}

async function show(event) {
  const memory = beginVisit();
  const left = pageSignal();
  const [route, query] = location.hash.slice(2).split("?");
  const restoreFocus = noteFocus(main);
  showTrouble(null);
  showUpdated(null);

  const slow = setTimeout(() => left.aborted || refill(main, empty("Loading…")), SAY_LOADING_AFTER_MILLIS);
  const parts = await build(route, query);
  clearTimeout(slow);
  if (left.aborted) return;

  refill(main, parts);
  document.title = `${main.querySelector("h1").textContent} · Reentry`;
  if (route === shownRoute) {
    // After a search or a filter, the keyboard stays where it was.
    restoreFocus();
  } else if (event) {
    main.focus({ preventScroll: true });
  }
  shownRoute = route;
  scrollTo(0, memory.scrollY ?? 0);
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

// The browser would scroll before the page has been built.
history.scrollRestoration = "manual";
addEventListener("click", ignoreRepeatedClick, { capture: true });
addEventListener("hashchange", show);
show();
watchBroker();
