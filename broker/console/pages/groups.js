// The lists of consumer groups and of AMQP queues.

import { path } from "../api.js";
import { buttonLink, h, link, title } from "../dom.js";
import { count } from "../format.js";
import { pagedTable, searchBox } from "../listing.js";
import { groupBadges } from "./group_parts.js";

const route = (group) => path`groups/${group.name}`;
const failures = (group, list, number) => (number ? link(`${route(group)}/${list}`, count(number)) : h("span.soft", "0"));

const failureColumns = {
  Retrying: (group) => failures(group, "retries", group.retrying),
  "Dead letters": (group) => failures(group, "dead-letters", group.dead_letters),
  State: (group) => groupBadges(group).some(Boolean) && h("div.marks", groupBadges(group)),
};

async function listing(heading, route, query, columns, advice) {
  const choice = { amqp: `${route === "queues"}` };
  const rows = await pagedTable({ route, query, url: "groups", choice, columns: { ...columns, ...failureColumns }, advice });
  return [title(heading, route === "groups" && buttonLink("new-group", "New group")), searchBox(route, query.search), rows];
}

export const groups = (query) =>
  listing(
    "Consumer groups",
    "groups",
    query,
    { Group: (it) => link(route(it), it.name), Members: (it) => it.members.length, Lag: (it) => it.lag, "In flight": (it) => it.in_flight },
    ["There are none yet. One appears with its first consumer, such as ", h("code", "reentry consume orders --group billing"), "."],
  );

export const queues = (query) =>
  listing(
    "AMQP queues",
    "queues",
    query,
    {
      Queue: (it) => link(route(it), it.amqp.queue),
      "Virtual host": (it) => it.amqp.vhost,
      Consumers: (it) => it.members.length,
      Ready: (it) => it.lag,
      Unacked: (it) => it.in_flight,
    },
    "There are none yet. One appears when an AMQP client declares it.",
  );
