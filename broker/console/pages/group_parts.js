// What the pages about groups have in common.

import { path } from "../api.js";
import { badge, h, notice, tabs } from "../dom.js";
import { headline, moment } from "../format.js";

export const isTripped = (group) => Boolean(group.breaker) && group.breaker.state !== "closed";

export function groupTabs(name, isDeleted = false) {
  const route = path`groups/${name}`;
  const ofLiving = { "Waiting retries": `${route}/retries`, Rules: `${route}/rules` };
  return tabs({ Summary: route, "Dead letters": `${route}/dead-letters`, ...(!isDeleted && ofLiving) });
}

export const groupBadges = (group) => [
  group.deleted && badge("deleted", "red"),
  isTripped(group) && badge(`breaker ${group.breaker.state}`, group.breaker.state === "open" ? "red" : "amber"),
  group.paused && badge("paused", "amber"),
  group.absent && badge("absent", "amber"),
  group.topics.some((topic) => topic.filter_conflict) && badge("filter conflict", "red"),
  group.topics.some((topic) => topic.abandoned) && badge("abandoned topic", "amber"),
];

function breakerNotice({ state, opened_at: openedAt, reason }) {
  const isOpen = state === "open";
  return notice(
    isOpen ? "red" : "amber",
    h("strong", isOpen ? "The breaker is open. " : "The breaker is recovering. "),
    openedAt && `It opened at ${moment(openedAt)}, when nearly all deliveries failed. `,
    isOpen ? "Only single probes are delivered" : "Deliveries are speeding up again",
    ", and failures do not count towards the limit.",
    reason && [" The last failure: ", h("code", headline(reason))],
  );
}

/** Why the group gets fewer messages than it might. */
export const groupNotices = (group) => [
  group.deleted && notice("amber", "This group was deleted, and only its dead letters are left. Redrive them to another topic, export them or purge them."),
  group.paused && notice("amber", "This group is paused. It gets no messages until it is resumed."),
  isTripped(group) && breakerNotice(group.breaker),
];
