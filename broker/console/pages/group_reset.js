// The form that moves a group to another time.

import { call, get, path } from "../api.js";
import { empty, h, notice, section } from "../dom.js";
import { count, moment, plural } from "../format.js";
import { field, form, selectField } from "../forms.js";
import { place } from "../values.js";

const PLACES = { oldest: "the oldest message", newest: "the end" };

/** Gives the section, and a function `offer` that gives it the group as it now stands. */
export function resetSection(name, refresh) {
  const url = path`groups/${name}/reset`;
  const result = h("div", { role: "status" });
  const reset = async (values) => {
    result.replaceChildren();
    const topic = values.topic || undefined;
    // The answer has "2h" as a fixed time, so that the reset goes to the place that was counted.
    const { skipped, repeated, to } = await get(url, { to: values.to, topic });
    const where = `${PLACES[to] ?? moment(to)} in ${topic ?? "all of its topics"}`;
    const effect = `skip ${plural(skipped, "message")} and repeat ${count(repeated)}`;
    if (!confirm(`Reset ${name} to ${where}? It will ${effect}.`)) return;
    await call("POST", url, { to, topic });
    result.replaceChildren(notice("green", `It was reset to ${where}, to ${effect}.`));
    await refresh();
  };

  const to = field("Begin anew at", {
    name: "to",
    placeholder: "oldest, newest, 2h or a time",
    required: true,
    isWide: true,
    read: place("oldest", "newest"),
    blame: /future|time/i,
  });
  const topicField = selectField("In", [["", "all of its topics"]], { name: "topic", isWide: true });
  const advice = empty("Before anything changes, you are told how many messages it will skip or repeat. Its dead letters stay.");
  const mustStop = empty("Its consumers pull by offset, so stop them first.");
  const element = section("Reset", form("form.filters", reset, to, topicField, h("div.row.beside", h("button", "Reset"))), advice, mustStop, result);

  // A topic that has gone stays on offer. Taking it away would turn its choice into all topics.
  const offered = new Set();
  const offer = ({ topics, mode, members }) => {
    element.hidden = topics.length === 0;
    mustStop.hidden = mode !== "offset" || members.length === 0;
    for (const { topic } of topics.filter((it) => !offered.has(it.topic))) {
      offered.add(topic);
      topicField.control.append(h("option", { value: topic }, topic));
    }
  };
  return { element, offer };
}
