import { get, path } from "../api.js";
import { WINDOW_MILLIS, chart } from "../chart.js";
import { badge, bars, empty, h, link, section, table, tile, title } from "../dom.js";
import { count, plural, size, span, sum } from "../format.js";
import { live } from "../live.js";
import { isTripped } from "./group_parts.js";

/** They outlast the page, so that the charts go on where they were. */
let [rates, backlog, before] = [[], [], null];

function sample(broker, groups) {
  const at = performance.now();
  const recent = (samples) => samples.filter((sample) => at - sample.at <= WINDOW_MILLIS);
  if (before && broker) {
    // The counts begin again when the broker does.
    const rate = (name) => (1000 * Math.max(0, broker[name] - before[name])) / (at - before.at);
    rates = [...recent(rates), { at, stored: rate("stored"), delivered: rate("delivered"), failed: rate("failed") }];
  }
  before = broker && { ...broker, at };
  backlog = [...recent(backlog), { at, lag: groups.lag, retrying: groups.retrying, dead: groups.dead_letters }];
  return { broker, groups, at };
}

function concerns(group) {
  const route = path`groups/${group.name}`;
  const oldest = Math.max(0, ...group.topics.map((topic) => topic.lag_seconds));
  const dead = `${plural(group.dead_letters, "dead letter")}${group.deleted ? " of a deleted group" : ""}`;
  const all = [
    isTripped(group) && [`breaker ${group.breaker.state}`, "red", route, `slowed by its breaker, with a lag of ${count(group.lag)}`],
    group.dead_letters > 0 && ["dead", "red", `${route}/dead-letters`, dead],
    group.retrying > 0 && ["failing", "amber", `${route}/retries`, `${count(group.retrying)} waiting for a retry`],
    group.absent && ["absent", "amber", route, `away for longer than retention, and holds ${size(sum(group.topics, "lag_bytes"))}`],
    group.paused && ["paused", "amber", route, `paused, with a lag of ${count(group.lag)}`],
    !group.absent && !group.paused && oldest > 300 && ["behind", "amber", route, `${span(oldest)} behind`],
    group.topics.some((topic) => topic.filter_conflict) && ["conflict", "red", route, "its members disagree on a filter"],
    ...group.topics.map((it) => it.abandoned && ["abandoned", "amber", route, `no longer reads ${it.topic}, and holds ${size(it.lag_bytes)} there`]),
  ];
  return all.filter(Boolean).map(([state, tone, route, text]) => ({ group: group.name, state, tone, route, text }));
}

function ladder(levels) {
  const rung = ({ level, delay, waiting }) => [h("span", h("span.soft", `level ${level} · `), delay ?? "removed"), waiting];
  return section("Delay levels", empty("Retries and timed messages that wait, each on the level nearest to its delay."), bars(levels.map(rung), "amber"));
}

function draw({ broker, groups }) {
  const { dead_letters: dead, retrying } = groups;
  const worst = groups.concerns.flatMap(concerns);
  const columns = { Group: (it) => it.group, State: (it) => badge(it.state, it.tone), What: (it) => link(it.route, it.text) };
  const calm = groups.groups
    ? "Nothing. No group has dead letters or retries, or has fallen behind."
    : ["No group has consumed yet. Point a client at this broker, or ", link("send", "send a test message"), "."];
  return [
    h(
      "div.tiles",
      tile("Dead letters", count(dead), dead ? "red" : ""),
      tile("Retrying", count(retrying), retrying ? "amber" : ""),
      tile("Lag", count(groups.lag)),
      tile("In flight", count(groups.in_flight)),
      broker && tile(`Disk, ${size(broker.disk_left)} left`, size(broker.disk_used), broker.disk_left < broker.disk_used / 10 ? "red" : ""),
    ),
    section("Needs attention", table(columns, worst.slice(0, 20), calm)),
    h(
      "div.pair",
      broker && chart("Messages a second", rates, { stored: "blue", delivered: "green", failed: "red" }),
      chart("Messages not done", backlog, { lag: "blue", retrying: "amber", dead: "red" }),
    ),
    broker && ladder(broker.levels),
  ];
}

export async function overview() {
  // A user who administers only some names sees those, and not the broker as a whole.
  const broker = () => get("overview").catch((error) => (error.status === 403 ? null : Promise.reject(error)));
  const load = async () => sample(...(await Promise.all([broker(), get("overview/groups")])));
  return [title("Overview"), await live(load, draw)];
}
