// The messages that have an id or key, each with its life in every group.

import { get, path, patiently, sleep, withQuery } from "../api.js";
import { badge, button, buttonLink, empty, facts, h, link, section, title } from "../dom.js";
import { moment } from "../format.js";
import { outcome, startJob } from "../jobs.js";
import { live } from "../live.js";
import { pageSignal } from "../visit.js";

const MOST_SHOWN = 20_000;
const ASK_ABOUT_JOB_EVERY_MILLIS = 200;
const EVENTS = {
  failed: ["Failed", "amber"],
  died: ["Failed, and became a dead letter", "red"],
  redriven: ["Redriven", "blue"],
  moved: ["Redriven to another topic", "blue"],
  hurried: ["Made due by an operator", "blue"],
  cancelled: ["Retry cancelled by an operator", ""],
  acked: ["Acked", "green"],
};
const STATES = {
  unread: ["not delivered yet", "blue"],
  in_flight: ["with a consumer", "blue"],
  waiting: ["waiting", "amber"],
  dead: ["dead", "red"],
  purged: ["purged", ""],
  moved: ["moved to another topic", ""],
  filtered_out: ["not wanted by its filter", ""],
  skipped: ["skipped, not consumed", ""],
  cancelled: ["its retry was cancelled", ""],
  consumed: ["consumed", "green"],
};

function step({ time, event, consumer, reason, due, counted }) {
  const [text, tone] = EVENTS[event];
  const details = [moment(time), consumer, due && `due again ${moment(due)}`].filter(Boolean).join(" · ");
  const excuse = counted === false && [badge("not counted: the breaker excused it", "blue"), " "];
  return h(`li.${tone}`, h("strong", text), " ", excuse, h("span.soft", details), reason && h("pre", reason));
}

/** `act` starts a job on the message's entry in this group. */
function timeline(message, trace, act) {
  const [text, tone] = STATES[trace.state];
  const actions = {
    dead: button("Redrive this message", () => act(trace, "redrive"), "primary"),
    waiting: button("Retry now", () => act(trace, "retry_now")),
  };
  const action = trace.entry && actions[trace.state];
  // The focus must not pass to the same button of another message.
  if (action) action.name = trace.entry;
  const now = h(
    `li.${tone}`,
    h("strong", "Now "),
    badge(text, tone),
    " ",
    trace.held_by_breaker && [badge("held back by the breaker", "red"), " "],
    h("span.soft", trace.consumer ?? (trace.due && `due ${moment(trace.due)}`)),
    action && h("p", action),
  );
  const stored = h("li.blue", h("strong", "Stored "), h("span.soft", moment(message.stored_at)));
  return section(["In the group ", link(path`groups/${trace.group}`, trace.group)], h("ol.timeline", stored, trace.steps.map(step), now));
}

/** Other messages may have the same id, so it is ended in its list, where each has an entry. */
function withholding({ id, withheld, due }, topic) {
  const inList = (list, text) => h("p", buttonLink(withQuery(path`topics/${topic}/${list}`, { id }), text));
  if (withheld === "timer") {
    return section("Timed message", h("p", `No group gets it before ${moment(due)}.`), inList("timers", "Cancel it…"));
  }
  const check = Date.parse(due) > Date.now() ? `at ${moment(due)}` : "as soon as one is connected";
  return section(
    "Open transaction",
    h("p", `No group gets it until it is committed. The broker asks a producer about it ${check}.`),
    inList("transactions", "Commit it or roll it back…"),
  );
}

function life(message, act) {
  const body = message.body ?? message.body_base64;
  const topic = message.origin_topic ?? message.topic;
  const about = facts({
    Id: h("code", message.id),
    Topic: link(path`topics/${topic}`, topic),
    Stored: moment(message.stored_at),
    Tag: message.tag,
    Keys: message.keys.join(", "),
    "Message group": message.message_group,
    Properties: Object.entries(message.properties).map(([name, value]) => h("div", `${name} = ${value}`)),
    "Its own reason": message.reason && h("pre", message.reason),
  });
  const notes = [message.body === undefined && "It is not text, so this is Base64.", body.length > MOST_SHOWN && "This is only its start."];
  const fates = message.groups.map((trace) => timeline(message, trace, act));
  if (message.withheld) fates.unshift(withholding(message, topic));
  return h(
    "div.pair",
    h("div", section("Message", about, h("pre", { tabIndex: 0 }, body.slice(0, MOST_SHOWN)), notes.map((note) => note && empty(note)))),
    h("div.stack", fates.length > 0 ? fates : section("", empty("No group has had it yet."))),
  );
}

export async function message({ key = "", topic }) {
  const left = pageSignal();
  const result = h("div.stack", { role: "status" });
  const act = async ({ group, entry }, action) => {
    result.replaceChildren();
    let job = await startJob(path`groups/${group}`, { action, filters: { entries: [entry] } }, 1);
    while (job.state === "running") {
      await sleep(ASK_ABOUT_JOB_EVERY_MILLIS);
      left.throwIfAborted();
      job = await patiently(() => get(`jobs/${job.id}`));
    }
    result.replaceChildren(outcome(job));
    await lives.refresh();
  };
  const draw = ({ messages, more }) => [
    messages.length === 0 && section("", empty("No stored message has this id or key. It must match in full, and retention may have taken it.")),
    messages.map((message) => life(message, act)),
    more && empty("These are the newest. There may be more."),
  ];
  const lives = await live(() => get("messages", { key, topic }), draw);
  return [title(`Message ${key}`), result, lives];
}
