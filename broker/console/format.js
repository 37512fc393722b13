// Numbers, sizes and times as people read them.

export const count = (number) => Math.round(number).toLocaleString();

export const plural = (number, one, many = `${one}s`) => `${count(number)} ${number === 1 ? one : many}`;

export const SIZE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];

export function size(bytes) {
  const step = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  const scaled = (bytes / 1024 ** step).toLocaleString(undefined, { maximumFractionDigits: 1 });
  return `${scaled} ${SIZE_UNITS[step]}`;
}

export function span(seconds) {
  const [length, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([length]) => seconds >= 2 * length) ?? [1, "s"];
  return `${count(seconds / length)} ${unit}`;
}

const twoDigits = (number) => String(number).padStart(2, "0");

/** The browser's time zone at that date, as `+01:00` or `UTC`. */
export function zoneAt(date) {
  const ahead = -Math.round(date.getTimezoneOffset());
  if (ahead === 0) return "UTC";
  const minutes = Math.abs(ahead);
  return `${ahead > 0 ? "+" : "-"}${twoDigits(Math.floor(minutes / 60))}:${twoDigits(minutes % 60)}`;
}

/** Such as `2030-01-31 09:00:00 +01:00`, which every field for a time and the command line take. */
export function moment(time) {
  const date = new Date(time);
  const day = [date.getFullYear(), date.getMonth() + 1, date.getDate()].map(twoDigits).join("-");
  const clock = [date.getHours(), date.getMinutes(), date.getSeconds()].map(twoDigits).join(":");
  return `${day} ${clock} ${zoneAt(date)}`;
}

export const sum = (items, field) => items.reduce((total, item) => total + item[field], 0);

/** The line by which the broker counts a reason: the last, leaving out the frames of a Java stack trace. */
export function headline(reason) {
  const isFrame = (line) => line.startsWith("\tat ") || line.startsWith("\t... ");
  return reason.split(/\r?\n/).findLast((line) => line.trim() && !isFrame(line)) ?? "";
}

/** The broker's errors begin in lower case and have no full stop. */
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1) + (text.endsWith(".") ? "" : ".");
