// Sends one message, or a file.

import { call, exists, get, path, withQuery } from "../api.js";
import { h, link, notice, section, tabs, title } from "../dom.js";
import { count, plural } from "../format.js";
import { field, form, selectField, switchField, textArea } from "../forms.js";
import { futureTime, isDuration, properties, wholeNumber, words } from "../values.js";

const MOST_SUGGESTED = 20;
const MOST_LINES_NAMED = 10;
const FILE_KINDS = [
  ["export", "an export of messages"],
  ["lines", "text, with a body on each line"],
  ["whole", "the body of one message"],
];

const sendTabs = () => tabs({ "One message": "send", "A file": "send/file" });

/** It suggests the names that have what was typed. */
function topicField(options) {
  const suggestions = h("datalist", { id: "topic-names" });
  const suggest = async (event) => {
    const search = event.target.value.trim();
    const topics = await get("topics", { kind: "plain", search, limit: MOST_SUGGESTED }).catch(() => []);
    suggestions.replaceChildren(...topics.map(({ name }) => h("option", { value: name })));
  };
  const box = field("Topic or AMQP queue", { name: "topic", autocomplete: "off", oninput: suggest, blame: /topic|queue/i, ...options });
  box.control.setAttribute("list", suggestions.id);
  box.append(suggestions);
  return box;
}

/** A send makes a topic that does not exist, so a slip in its name would lose the message. */
async function maySendTo(topic) {
  if (await exists(path`topics/${topic}`)) return true;
  return confirm(`There is no topic or queue called ${topic}. Create this topic, and send to it?`);
}

function receipt({ id }, topic, { transaction, delay, delay_level: level, at } = {}) {
  const stored = ["It is on disk as ", link(withQuery("messages", { key: id }), id)];
  if (transaction) return notice("green", stored, ", and waits among the ", link(path`topics/${topic}/transactions`, "open transactions"), ".");
  if (delay || level || at) return notice("green", stored, ", and waits among the ", link(path`topics/${topic}/timers`, "timers"), ".");
  return notice("green", stored, ".");
}

export function send({ topic = "" }) {
  const result = h("div", { role: "status" });
  const submit = async ({ topic, body, when, ...rest }) => {
    result.replaceChildren();
    if ([when, rest.delay_level, rest.transaction].filter(Boolean).length > 1) {
      result.replaceChildren(notice("amber", "Nothing was sent. Choose only one of a later time, a delay level and a transaction."));
      return;
    }
    if (!(await maySendTo(topic))) return;
    const options = { ...rest, [isDuration(when) ? "delay" : "at"]: when };
    const answer = await call("POST", withQuery(path`topics/${topic}/messages`, options), body);
    result.replaceChildren(receipt(answer, topic, options));
  };
  const fields = [
    topicField({ value: topic, required: true }),
    textArea("Body", { name: "body", rows: 6, required: true, isVerbatim: true, blame: /\bbody\b/i }),
    h(
      "div.filters",
      field("Tag", { name: "tag", blame: /\btag\b/i }),
      field("Keys", { name: "key", placeholder: "key1 key2", read: words, blame: /\bkeys?\b/i }),
      field("Message group", { name: "message_group", blame: /message group/i, isWide: true }),
    ),
    textArea("Properties", { name: "property", rows: 2, placeholder: "region=eu", read: properties, blame: /propert/i }),
    field("Deliver later", { name: "when", placeholder: "a delay such as 30s, or a time", read: futureTime, blame: /delay|\btimed?\b/i }),
    field("Or after a delay level", { name: "delay_level", inputMode: "numeric", read: wholeNumber(1), blame: /level/i }),
    switchField("Leave it in an open transaction", { name: "transaction" }),
    h("div", h("button.primary", "Send")),
  ];
  return [title("Send a test message"), sendTabs(), section("", form("form.stack.narrow", submit, fields, result))];
}

function linesResult({ sent, empty, too_large: tooLarge = [] }) {
  const named = tooLarge.slice(0, MOST_LINES_NAMED).join(", ") + (tooLarge.length > MOST_LINES_NAMED ? ", …" : "");
  return notice(
    sent > 0 && tooLarge.length === 0 ? "green" : "amber",
    `Sent ${plural(sent, "message")}.`,
    empty > 0 && ` Skipped ${plural(empty, "empty line")}.`,
    tooLarge.length > 0 && ` ${count(tooLarge.length)} were too large to send, on these lines: ${named}.`,
  );
}

export function sendFile() {
  const result = h("div", { role: "status" });
  const submit = async ({ file, kind, topic, change_topic }) => {
    result.replaceChildren();
    if (topic && !(await maySendTo(topic))) return;
    const url = kind === "export" ? withQuery("import", { topic, change_topic }) : withQuery(path`topics/${topic}/messages`, { lines: kind === "lines" });
    // Without its type, which the browser guesses from the name, and by which the broker might split it.
    const answer = await call("POST", url, file.slice());
    result.replaceChildren(kind === "whole" ? receipt(answer, topic) : linesResult(answer));
  };
  const topic = topicField({ hint: "Each line of an export goes to its own topic, so an export needs none." });
  const changeTopic = switchField("Send to this topic even if a line names another", { name: "change_topic" });
  const followKind = () => {
    const isExport = kind.control.value === "export";
    changeTopic.hidden = !isExport;
    topic.control.required = !isExport || changeTopic.control.checked;
  };
  const kind = selectField("It holds", FILE_KINDS, { name: "kind", onchange: followKind });
  changeTopic.control.onchange = followKind;
  const file = field("File", { name: "file", type: "file", required: true, hint: "Up to 16 MiB. Lines may be packed with gzip.", blame: /\blines?\b|\bbody\b|bytes/ });
  return [title("Send a file"), sendTabs(), section("", form("form.stack.narrow", submit, file, kind, topic, changeTopic, h("div", h("button.primary", "Send")), result))];
}
