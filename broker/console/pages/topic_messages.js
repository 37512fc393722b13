// Browses and searches the messages of a topic. Reading them here changes nothing for any group.

import { get, path, withQuery } from "../api.js";
import { h, section, title } from "../dom.js";
import { plural, sum } from "../format.js";
import { field, form } from "../forms.js";
import { bodyCell, messageLink, tagCell, timeCell } from "../lists/columns.js";
import { FilterForm } from "../lists/filters.js";
import { Freshness } from "../lists/freshness.js";
import { Pager } from "../lists/pager.js";
import { poll } from "../live.js";
import { topicTabs } from "./topic_parts.js";

const CHECK_EVERY_MILLIS = 2000;
const COLUMNS = {
  Message: messageLink,
  Tag: tagCell,
  Stored: (it) => timeCell(it.stored_at),
  Queue: (it) => it.queue,
  Offset: (it) => it.offset,
  Body: bodyCell,
};

/** Tells `freshness` what the topic has gained and lost. Gives a function that makes it begin again from now. */
function watchTopic(url, freshness) {
  let loaded = null;
  const check = async () => {
    const { queues, messages } = await get(url);
    const end = sum(queues, "end");
    loaded ??= { end, messages };
    const arrived = end - loaded.end;
    const removed = loaded.messages + arrived - messages;
    const changes = [arrived > 0 && `The topic has gained ${plural(arrived, "message")}.`, removed > 0 && `It has lost ${plural(removed, "message")}.`];
    freshness.showChanges(changes.filter(Boolean).join(" "));
  };
  poll(check, CHECK_EVERY_MILLIS);
  return async () => {
    loaded = null;
    // A failure shows at the next poll.
    await check().catch(() => {});
  };
}

function findForm(topic) {
  const find = async ({ key }) => {
    location.hash = withQuery("#/messages", { key, topic });
  };
  return form("form.row.search", find, field("Id or key in this topic", { name: "key", type: "search", required: true }), h("button", "Look up"));
}

export async function topicMessages(name, query) {
  const topicUrl = path`topics/${name}`;
  const url = `${topicUrl}/messages`;
  const reload = async () => {
    await Promise.all([pager.resume(), watchFromNow()]);
    freshness.showLoaded();
  };
  const filters = new FilterForm({ route: url, names: ["start", "body", "tag", "sql"], query, reload });
  const pager = new Pager({
    url,
    // A later page begins where the one before has ended.
    filters: (cursor) => (cursor ? { ...filters.values, start: undefined } : filters.values),
    columns: COLUMNS,
    advice: filters.isFiltered ? "None matches these filters." : `${name} has no messages.`,
  });
  const freshness = new Freshness(reload);
  const watchFromNow = watchTopic(topicUrl, freshness);
  watchFromNow();
  await filters.awaitRows(pager);
  return [title(`Messages of ${name}`), topicTabs(name), findForm(name), section("", filters.element), section("", freshness.element, pager.element)];
}
