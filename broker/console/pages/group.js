// One consumer group or AMQP queue.

import { call, get, path, withQuery } from "../api.js";
import { badge, button, buttonLink, clip, empty, facts, h, link, section, table, tile, title } from "../dom.js";
import { count, plural, span } from "../format.js";
import { live } from "../live.js";
import { groupBadges, groupNotices, groupTabs } from "./group_parts.js";
import { resetSection } from "./group_reset.js";

const routeOf = (group) => path`groups/${group.name}`;

function limit(group) {
  const applies = plural(group.effective_max_reconsume_times, "retry", "retries");
  const ofGroup = count(group.max_reconsume_times);
  if (group.limit_set_by === "consumer") return `${applies}, set by its consumers. That overrides the group's ${ofGroup}.`;
  if (group.limit_set_by === "queue") return `${applies}, set by the queue's arguments.`;
  return applies;
}

function rules(group) {
  const { amqp, backoff, jitter, rate, breaker } = group;
  const backsOff = !amqp || amqp.retries;
  return facts({
    "Retries wait": backsOff ? backoff.join(", ") : "not at all: a requeue is immediate, as on RabbitMQ",
    Limit: (backsOff || group.limit_set_by === "queue") && limit(group),
    Jitter: jitter > 0 && `${jitter}%`,
    Rate: rate ? `at most ${plural(rate, "delivery", "deliveries")} a second` : "no limit",
    Breaker: breaker ? `on, and ${breaker.state}` : "off",
    Order: group.fifo && "each queue in order",
    Consumers: group.mode === "offset" ? "pull by offset" : "ack each message",
    "Bound to": amqp?.bindings.map(({ exchange, key }) => h("div", `${exchange} by "${key}"`)),
    "Dead-letter exchange": amqp?.dead_letter_exchange === "" ? "the default" : amqp?.dead_letter_exchange,
  });
}

function topicsSection(group, refresh) {
  const unsubscribe = (progress) => async () => {
    const pending = plural(progress.lag + progress.in_flight + progress.retrying, "message");
    if (confirm(`Unsubscribe ${group.name} from ${progress.topic}, where it has ${pending} to consume?`)) {
      await call("POST", `${routeOf(group)}/unsubscribe`, { topic: progress.topic }).then(refresh);
    }
  };
  const abandonment = ({ topic }) =>
    empty(`No consumer of this group reads ${topic} any more. To free its messages, press Unsubscribe, or run `, h("code", `reentry group unsubscribe ${group.name} ${topic}`), ".");
  const columns = {
    Topic: (it) => h("div.marks", link(path`topics/${it.topic}`, it.topic), it.abandoned && badge("abandoned", "amber")),
    Lag: (it) => it.lag,
    Oldest: (it) => it.lag > 0 && span(it.lag_seconds),
    "In flight": (it) => it.in_flight,
    Retrying: (it) => it.retrying,
    Filter: (it) => [clip(it.filters.join("  vs.  ")), it.filter_conflict && badge("conflict", "red")],
    ...(!group.amqp && { Action: (it) => button("Unsubscribe", unsubscribe(it), "danger") }),
  };
  return section("Topics", table(columns, group.topics, "It has not subscribed to any yet."), group.topics.filter((it) => it.abandoned).map(abandonment));
}

function heading(group, refresh) {
  const { name, amqp } = group;
  const pause = button(group.paused ? "Resume" : "Pause", () => call("PUT", routeOf(group), { paused: !group.paused }).then(refresh));
  pause.name = "pause";
  const remove = async () => {
    const pending = plural(group.lag + group.in_flight + group.retrying, "message");
    if (confirm(`Delete ${name}, with its positions and waiting retries? It has ${pending} to consume. Its dead letters stay.`)) {
      await call("DELETE", routeOf(group));
      location.hash = amqp ? "#/queues" : "#/groups";
    }
  };
  // A queue that reads another topic cannot be sent to.
  const canBeSentTo = amqp && group.topics.some((it) => it.topic === name);
  const actions = [canBeSentTo && buttonLink(withQuery("send", { topic: name }), "Send a message"), pause, button("Delete", remove, "danger")];
  return title(`${amqp ? "Queue" : "Group"} ${name}`, groupBadges(group), !group.deleted && actions);
}

function draw(group, refresh) {
  const top = [heading(group, refresh), groupTabs(group.name, group.deleted), groupNotices(group)];
  const dead = tile("Dead letters", link(`${routeOf(group)}/dead-letters`, count(group.dead_letters)));
  if (group.deleted) return [top, h("div.tiles", dead)];

  const retrying = tile("Retrying", link(`${routeOf(group)}/retries`, count(group.retrying)));
  const members = table({ Name: (it) => clip(it.name), "In flight": (it) => it.in_flight }, group.members, "No consumer is connected.");
  return [
    top,
    h("div.tiles", dead, retrying, tile("Lag", count(group.lag)), tile("In flight", count(group.in_flight))),
    topicsSection(group, refresh),
    h("div.pair", section("Members", members), section("Rules", rules(group))),
  ];
}

export async function group(name) {
  // It is outside the part that is redrawn, so that what is typed stays.
  const reset = resetSection(name, () => state.refresh());
  const drawAll = (group, refresh) => {
    reset.offer(group);
    return draw(group, refresh);
  };
  const state = await live(() => get(routeOf({ name })), drawAll);
  return [state, reset.element];
}
