// The lists of topics.

import { path } from "../api.js";
import { buttonLink, empty, h, link, title } from "../dom.js";
import { size } from "../format.js";
import { pagedTable, searchBox } from "../listing.js";
import { groupsOf } from "./topic_parts.js";

const COLUMNS = {
  Topic: (it) => link(path`topics/${it.name}`, it.name),
  Type: (it) => it.type,
  Queues: (it) => it.queues.length,
  Messages: (it) => it.messages,
  Withheld: (it) => it.withheld,
  Size: (it) => size(it.bytes),
  "Read by": (it) => it.groups.length > 0 && h("div", groupsOf(it)),
};

const list = (route, query, kind, more) => pagedTable({ route, query, url: "topics", choice: { kind }, columns: COLUMNS, ...more });

export async function topics(query) {
  const advice = ["There are none yet. One appears with its first message: ", link("send", "send one"), "."];
  const own = { place: "own_after", heading: "The broker's own", advice: "You may see none of these." };
  return [
    title("Topics", buttonLink("hidden-topics", "Show hidden"), buttonLink("new-topic", "New topic")),
    searchBox("topics", query.search),
    await Promise.all([list("topics", query, "plain", { advice }), list("topics", query, "own", own)]),
  ];
}

export async function hiddenTopics(query) {
  return [
    title("Hidden topics"),
    empty("These are lite topics, and those on which classic producer groups wait for checks of transactions."),
    searchBox("hidden-topics", query.search),
    await list("hidden-topics", query, "hidden", { advice: "There are none." }),
  ];
}
