// One topic.

import { call, get, path, withQuery } from "../api.js";
import { button, buttonLink, facts, link, section, table, title } from "../dom.js";
import { count, plural, size } from "../format.js";
import { live } from "../live.js";
import { groupsOf, isOwn, topicTabs } from "./topic_parts.js";

function draw(topic) {
  const { name } = topic;
  const route = path`topics/${name}`;
  const remove = async () => {
    const withheld = topic.withheld > 0 ? `, and ${count(topic.withheld)} in timers or open transactions` : "";
    if (confirm(`Delete the topic ${name} with all that it holds? It has ${plural(topic.messages, "message")} now${withheld}.`)) {
      await call("DELETE", route);
      location.hash = "#/topics";
    }
  };
  const actions = [buttonLink(withQuery("send", { topic: name }), "Send a message"), button("Delete", remove, "danger")];
  const about = facts({
    Takes: `${topic.type} messages`,
    Holds: `${plural(topic.messages, "message")} (${size(topic.bytes)})`,
    Withholds: topic.withheld > 0 && [`${count(topic.withheld)} in `, link(`${route}/timers`, "timers"), " or ", link(`${route}/transactions`, "transactions")],
    "Drops unread after": topic.max_age,
    "Drops unread beyond": topic.max_bytes && size(topic.max_bytes),
    "Read by": topic.groups.length > 0 ? groupsOf(topic) : "no group",
  });
  const columns = {
    Queue: (it) => `${it.queue}`,
    ...(topic.queues.some((it) => it.delay) && { Delay: (it) => it.delay }),
    Messages: (it) => it.messages,
    "First offset": (it) => it.first,
    "Next offset": (it) => it.end,
  };
  return [title(`Topic ${name}`, !isOwn(name) && actions), topicTabs(name), section("", about), section("Queues", table(columns, topic.queues))];
}

export const topic = (name) => live(() => get(path`topics/${name}`), draw);
