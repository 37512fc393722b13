// The forms that create a topic, and change its settings.

import { Refusal, call, exists, get, path, patiently } from "../api.js";
import { h, section, title } from "../dom.js";
import { field, form, selectField } from "../forms.js";
import { bytes, bytesAsTyped, duration, newName, wholeNumber } from "../values.js";
import { isOwn, topicTabs } from "./topic_parts.js";

const LONGEST_NAME = 127;
const MOST_QUEUES = 1024;
const TYPES = [
  ["any", "any: messages of every kind"],
  ["normal", "normal: only plain messages"],
  ["fifo", "fifo: only those with a message group"],
  ["delay", "delay: only timed messages"],
  ["transaction", "transaction: only transactions"],
  ["lite", "lite: only those for lite topics"],
];
/** What the broker takes for a field that was emptied. */
const WHEN_EMPTY = { max_age: "0s", max_bytes: 0 };

/** A new topic is `{}`. */
function shapeFields(topic) {
  const queues = topic.queues?.length;
  return [
    field("Queues", {
      name: "queues",
      value: queues ?? "",
      required: Boolean(queues),
      inputMode: "numeric",
      placeholder: queues ? "" : "the broker's default",
      hint: "A topic can gain queues, but cannot lose any.",
      read: wholeNumber(queues ?? 1, MOST_QUEUES),
      blame: /queues/,
    }),
    selectField("Type", TYPES, { name: "type", value: topic.type ?? "any" }),
  ];
}

const limitFields = (topic) => [
  field("Drop messages older than", {
    name: "max_age",
    value: topic.max_age ?? "",
    placeholder: "no limit",
    hint: "Such as 12h or 7d. They are dropped even if a group has not read them.",
    read: duration,
    blame: /\bage\b|max_age|duration/,
  }),
  field("Drop the oldest beyond", {
    name: "max_bytes",
    value: topic.max_bytes ? bytesAsTyped(topic.max_bytes) : "",
    placeholder: "no limit",
    hint: "Such as 500 MiB or 2 GiB. They too are dropped even if unread.",
    read: bytes,
  }),
];

/** Only what was changed is sent, so that another operator's change stays. */
async function save(name, changed) {
  const settings = Object.entries(changed).map(([setting, value]) => [setting, value === "" ? WHEN_EMPTY[setting] : value]);
  await call("PUT", path`topics/${name}`, Object.fromEntries(settings));
  location.hash = path`#/topics/${name}`;
}

export async function topicSettings(name) {
  const topic = await patiently(() => get(path`topics/${name}`));
  const submit = async (_, changed) => {
    const mayDrop = topic.messages > 0 && (changed.max_age || changed.max_bytes);
    if (mayDrop && !confirm(`Messages of ${name} that are beyond the new limit are dropped for good, even if unread. Save it?`)) return;
    await save(name, changed);
  };
  const fields = [!isOwn(name) && shapeFields(topic), limitFields(topic)];
  return [title(`Settings of ${name}`), topicTabs(name), section("", form("form.stack.narrow", submit, fields, h("div", h("button.primary", "Save"))))];
}

export function newTopic() {
  const submit = async (_, { name, ...changed }) => {
    if (await exists(path`topics/${name}`)) throw new Refusal("A topic has this name already.");
    await save(name, changed);
  };
  const name = field("Name", { name: "name", required: true, read: newName(LONGEST_NAME), blame: /\bname\b/ });
  const fields = [name, shapeFields({}), limitFields({})];
  return [title("New topic"), section("", form("form.stack.narrow", submit, fields, h("div", h("button.primary", "Create"))))];
}
