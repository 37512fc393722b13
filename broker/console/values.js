// Reads what is typed into a field. Each reader gives the value for the broker, or throws advice in plain words.

import { SIZE_UNITS, count, moment, zoneAt } from "./format.js";

export class BadValue extends Error {}

const DURATION = /^(\d+(\.\d+)?\s*(ms|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?)\s*)+$/;
const TIME = /^(\d{4}-\d\d-\d\d)(?:[ T]+(\d\d:\d\d)(:\d\d(?:\.\d+)?)?)?\s*(Z|UTC|[+-]\d\d:\d\d)?$/i;
const LARGEST_NUMBER = 2 ** 32 - 1;

export const isDuration = (text) => DURATION.test(text);

export function duration(text) {
  if (!isDuration(text)) throw new BadValue("Write a number and its unit, such as 30s, 5m, 2h or 7d.");
  return text;
}

export function durations(text) {
  const words = text.split(/[\s,]+/).filter(Boolean);
  const bad = words.find((word) => !isDuration(word));
  if (bad) throw new BadValue(`"${bad}" is not a delay. Write delays with spaces between them, such as 10s 1m 2h.`);
  return words;
}

/** `choices` says what else the field takes. */
function time(text, choices) {
  const [, day, minute = "00:00", seconds = ":00", zone] = text.match(TIME) ?? [];
  if (!day) throw new BadValue(`Write ${choices}, or a time such as ${moment(Date.now())}.`);

  const clock = minute + seconds;
  // JavaScript takes the 30th of February for a day in March.
  const asUtc = new Date(`${day}T${clock}Z`);
  if (Number.isNaN(asUtc.getTime()) || !asUtc.toISOString().startsWith(day)) throw new BadValue("There is no such date or time of day.");
  if (!zone) throw new BadValue(`Add the time zone. In yours, that is ${day} ${clock} ${zoneAt(new Date(`${day}T${clock}`))}.`);
  return `${day} ${clock} ${/^[+-]/.test(zone) ? zone : "UTC"}`;
}

export const pastTime = (text) => (isDuration(text) ? text : time(text, "how long ago, such as 2h"));

export function futureTime(text) {
  if (isDuration(text)) return text;
  const typed = time(text, "a delay such as 30s");
  const [day, clock, zone] = typed.split(" ");
  if (Date.parse(`${day}T${clock}${zone === "UTC" ? "Z" : zone}`) < Date.now()) throw new BadValue("That time has passed.");
  return typed;
}

/** A place in a topic. `words` are those that may stand for one, such as `oldest`. */
export const place = (...words) => (text) => {
  if (words.includes(text) || isDuration(text)) return text;
  return time(text, `${words.join(", ")}, how long ago such as 2h`);
};

export const wholeNumber = (least, most = LARGEST_NUMBER) => (text) => {
  const number = /^\d+$/.test(text) ? Number(text) : NaN;
  if (number >= least && number <= most) return number;
  const hasTop = most < LARGEST_NUMBER || number > most;
  throw new BadValue(`Write a whole number ${hasTop ? `from ${least} to ${count(most)}` : `of at least ${least}`}, in digits only.`);
};

export function bytes(text) {
  const [, number, unit] = text.match(/^(\d+(?:\.\d+)?)\s*([a-z]+)$/i) ?? [];
  const step = SIZE_UNITS.findIndex((known) => known.toLowerCase() === unit?.toLowerCase());
  const total = Math.ceil(number * 1024 ** step);
  if (step < 0 || !Number.isSafeInteger(total)) throw new BadValue("Write a size such as 500 MiB or 2 GiB.");
  return total;
}

/** The text that `bytes` reads as exactly this number. */
export function bytesAsTyped(number) {
  const step = SIZE_UNITS.findLastIndex((_, step) => number % 1024 ** step === 0);
  return `${number / 1024 ** step} ${SIZE_UNITS[step]}`;
}

/** The name of a new topic or group. */
export const newName = (longest) => (text) => {
  const [bad] = text.match(/[^A-Za-z0-9%|_-]/u) ?? [];
  if (bad) throw new BadValue(`A name cannot have "${bad}". Use the letters A to Z, digits, and any of % | _ -`);
  if (text.length > longest) throw new BadValue(`A name may have ${longest} characters at most.`);
  return text;
};

export const words = (text) => text.split(/\s+/);

export function properties(text) {
  const lines = text.split("\n").filter((line) => line.trim());
  const bad = lines.find((line) => line.indexOf("=") < 1);
  if (bad) throw new BadValue(`"${bad}" is not a property. Write one on each line, such as region=eu.`);
  return lines;
}
