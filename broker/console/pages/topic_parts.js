// What the pages about topics have in common.

import { path } from "../api.js";
import { h, link, tabs } from "../dom.js";

/** Whether the broker has made the topic for its own purposes. */
export const isOwn = (name) => /^(%|SCHEDULE_TOPIC_XXXX$|RMQ_SYS_|TRANS_CHECK_MAX_TIME_TOPIC$)/.test(name);

export const groupsOf = (topic) => topic.groups.map((name) => h("div", link(path`groups/${name}`, name)));

export function topicTabs(name) {
  const route = path`topics/${name}`;
  const ofUsers = { Timers: `${route}/timers`, Transactions: `${route}/transactions` };
  return tabs({ Summary: route, Messages: `${route}/messages`, ...(!isOwn(name) && ofUsers), Settings: `${route}/settings` });
}
