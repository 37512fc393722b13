// A group's dead letters or waiting retries.

import { get, path, patiently } from "../api.js";
import { clip, h, title } from "../dom.js";
import { headline } from "../format.js";
import { bodyCell, messageLink, timeCell } from "../lists/columns.js";
import { worklist } from "../lists/worklist.js";
import { poll, refresher } from "../live.js";
import { groupNotices, groupTabs } from "./group_parts.js";

const FILTERS = ["reason", "body", "topic", "tag", "key", "id", "sql", "since", "until"];
const CHECK_GROUP_EVERY_MILLIS = 5000;

const columns = (timeHeading, timeOf) => ({
  Message: messageLink,
  Topic: (it) => clip(it.topic),
  Tries: (it) => it.attempts?.length ?? 0,
  [timeHeading]: (it) => timeCell(timeOf(it)),
  "Last reason": (it) => h("span.fills", clip(headline(it.attempts?.at(-1)?.reason || it.reason || ""))),
  Body: bodyCell,
});

const DEAD_LETTERS = {
  route: "dead-letters",
  heading: "Dead letters",
  noun: ["dead letter"],
  hasReasons: true,
  filters: FILTERS,
  columns: columns("Died", (it) => it.stored_at),
  /** An action with a `question` asks it first. One that `takesOptions` gets the rate and the other topic. */
  actions: [
    { action: "redrive", verb: "Redrive", style: "primary", takesOptions: true },
    { action: "purge", verb: "Purge", style: "danger", question: (what) => `Remove ${what} for good?` },
  ],
  /** The label of the field for the rate, if the list has one. */
  rate: "Redrives a second",
  canMove: true,
  advice: "A redrive returns each once, to this group only, with its id and a fresh count of retries. In another topic, all groups get it.",
  /** It ends the sentence "3 of these 20 have ...". */
  waysToLeave: "been redriven or removed",
};

const RETRIES = {
  route: "retries",
  heading: "Waiting retries",
  noun: ["retry", "retries"],
  hasReasons: true,
  filters: FILTERS,
  columns: columns("Due", (it) => it.due),
  actions: [
    { action: "retry_now", verb: "Retry", style: "primary", takesOptions: true },
    { action: "cancel_retry", verb: "Cancel", style: "danger", question: (what) => `Remove ${what} for good?` },
  ],
  rate: "Retries a second",
  advice: "Retry delivers each now, without the rest of its wait, and keeps its count.",
  waysToLeave: "been delivered again or cancelled",
};

/** Says if the group is paused, slowed or deleted, since a redrive then does not do what one expects. */
function stateOf(route) {
  const box = h("div.stack");
  // The list itself says so if the group cannot be shown.
  const load = () => get(route).catch((error) => (error.status ? null : Promise.reject(error)));
  const refresh = refresher(box, load, (group) => group && groupNotices(group));
  patiently(refresh).catch(() => {});
  poll(refresh, CHECK_GROUP_EVERY_MILLIS);
  return box;
}

export async function failed(group, route, query) {
  const kind = [DEAD_LETTERS, RETRIES].find((kind) => kind.route === route);
  const owner = path`groups/${group}`;
  const [list, state] = await Promise.all([worklist(kind, owner, group, query), stateOf(owner)]);
  return [title(`${kind.heading} of ${group}`), groupTabs(group), state, list];
}
