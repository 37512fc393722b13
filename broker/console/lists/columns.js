// The cells that lists of messages have in common.

import { withQuery } from "../api.js";
import { clip, h, link } from "../dom.js";
import { moment } from "../format.js";

export function messageLink(message) {
  if (!message.id) return "(damaged)";
  const name = message.keys.length > 0 ? clip(message.keys[0]) : h("code", clip(message.id));
  return link(withQuery("messages", { key: message.id, topic: message.topic }), name);
}

export const timeCell = (time) => time && h("time", { dateTime: time }, moment(time));

export const tagCell = (message) => message.tag && clip(message.tag);

export const bodyCell = (message) => h("span.code.fills", clip(message.body ?? "(binary)"));
