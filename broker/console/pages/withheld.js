// A topic's timed messages or open transactions.

import { path } from "../api.js";
import { title } from "../dom.js";
import { bodyCell, messageLink, tagCell, timeCell } from "../lists/columns.js";
import { worklist } from "../lists/worklist.js";
import { topicTabs } from "./topic_parts.js";

const FILTERS = ["body", "tag", "key", "id", "sql", "since", "until"];

const columns = (dueHeading, dueCell) => ({
  Message: messageLink,
  Tag: tagCell,
  Sent: (it) => timeCell(it.stored_at),
  [dueHeading]: dueCell,
  Body: bodyCell,
});

const TIMERS = {
  route: "timers",
  heading: "Timers",
  noun: ["timed message"],
  filters: FILTERS,
  columns: columns("Due", (it) => timeCell(it.due)),
  actions: [{ action: "cancel_timer", verb: "Cancel", style: "danger", question: (what) => `Cancel ${what}? No group will get them.` }],
  advice: "Each is withheld until it is due. Since and Until are about when it was sent.",
  waysToLeave: "come due or been cancelled",
};

const TRANSACTIONS = {
  route: "transactions",
  heading: "Open transactions",
  noun: ["open transaction"],
  filters: FILTERS,
  columns: columns("Next check", (it) => (Date.parse(it.due) > Date.now() ? timeCell(it.due) : "when a producer connects")),
  actions: [
    {
      action: "commit",
      verb: "Commit",
      style: "primary",
      takesOptions: true,
      question: (what) => `Commit ${what}? Their messages are delivered, whatever their producers decide later.`,
    },
    { action: "rollback", verb: "Roll back", style: "danger", question: (what) => `Roll back ${what}? No group will get their messages.` },
  ],
  rate: "Commits a second",
  advice: "Each is withheld until it is committed or rolled back. At a check, the broker asks a producer which it is to be.",
  waysToLeave: "ended",
};

export async function withheld(topic, route, query) {
  const kind = [TIMERS, TRANSACTIONS].find((kind) => kind.route === route);
  return [title(`${kind.heading} of ${topic}`), topicTabs(topic), await worklist(kind, path`topics/${topic}`, topic, query)];
}
