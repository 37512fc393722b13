// The forms that create a group, and change its rules.

import { Refusal, call, exists, get, path, patiently } from "../api.js";
import { h, section, title } from "../dom.js";
import { count } from "../format.js";
import { field, form, switchField } from "../forms.js";
import { durations, newName, wholeNumber } from "../values.js";
import { groupNotices, groupTabs } from "./group_parts.js";

const LONGEST_NAME = 120;
/** What the broker takes for a field that was emptied. */
const WHEN_EMPTY = { backoff: [], jitter: 0, rate: 0 };

function limitHint(group) {
  const setter = { consumer: "its consumers set", queue: "the queue's arguments set" }[group.limit_set_by];
  if (setter) return `This does not apply now, because ${setter} a limit of ${count(group.effective_max_reconsume_times)}.`;
  return "After this many retries, a message that fails becomes a dead letter.";
}

/** A new group is `{}`. */
function ruleFields(group) {
  const isNew = !group.name;
  return [
    group.amqp &&
      switchField("Back off after a nack", {
        name: "amqp_retry",
        checked: group.amqp.retries,
        hint: "Without this, a requeue is immediate, as on RabbitMQ, and the delays and the limit do not apply.",
      }),
    field("Retries wait", {
      name: "backoff",
      value: group.backoff?.join(" ") ?? "",
      placeholder: "the broker's delay levels",
      hint: "The delays of the first retry, the second and so on, such as 10s 1m 2h. The last one repeats.",
      read: durations,
      blame: /backoff|delay/i,
    }),
    field("Retry limit", {
      name: "max_reconsume_times",
      value: group.max_reconsume_times ?? "",
      required: !isNew,
      inputMode: "numeric",
      placeholder: isNew ? "the broker's default" : "",
      hint: limitHint(group),
      read: wholeNumber(0),
    }),
    field("Jitter in percent", {
      name: "jitter",
      value: group.jitter || "",
      inputMode: "numeric",
      placeholder: "none",
      hint: "Up to this much is added to each delay, at random.",
      read: wholeNumber(0, 100),
    }),
    field("Deliveries a second", {
      name: "rate",
      value: group.rate ?? "",
      inputMode: "numeric",
      placeholder: "no limit",
      hint: "For all of its consumers together.",
      read: wholeNumber(0),
      blame: /\brate\b/i,
    }),
    switchField("Outage breaker", {
      name: "breaker",
      checked: Boolean(group.breaker),
      hint: "When nearly all deliveries fail, it slows them to single probes, and those failures do not count.",
      blame: /breaker/i,
    }),
    switchField("Keep each queue in order", {
      name: "fifo",
      checked: Boolean(group.fifo),
      hint: "A message that fails holds up the later ones of its queue. Message groups are in order without this.",
    }),
  ];
}

/** Only what was changed is sent. The rest goes on following the broker's defaults, or another operator's change. */
async function save(name, changed) {
  const rules = Object.entries(changed).map(([rule, value]) => [rule, value === "" ? WHEN_EMPTY[rule] : value]);
  await call("PUT", path`groups/${name}`, Object.fromEntries(rules));
  location.hash = path`#/groups/${name}`;
}

export async function groupRules(name) {
  const group = await patiently(() => get(path`groups/${name}`));
  const top = [title(`Rules of ${name}`), groupTabs(name, group.deleted)];
  if (group.deleted) return [top, groupNotices(group)];
  const submit = (_, changed) => save(name, changed);
  return [top, section("", form("form.stack.narrow", submit, ruleFields(group), h("div", h("button.primary", "Save"))))];
}

export function newGroup() {
  const submit = async (_, { name, ...changed }) => {
    if (await exists(path`groups/${name}`)) throw new Refusal("A group has this name already.");
    await save(name, changed);
  };
  const name = field("Name", { name: "name", required: true, read: newName(LONGEST_NAME), blame: /\bname\b/ });
  return [title("New group"), section("", form("form.stack.narrow", submit, name, ruleFields({}), h("div", h("button.primary", "Create"))))];
}
