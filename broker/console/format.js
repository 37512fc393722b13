// Numbers, sizes and times as people read them.

export const count = (number) => Math.round(number).toLocaleString();

export const plural = (number, one, many = `${one}s`) => `${count(number)} ${number === 1 ? one : many}`;

export function size(bytes) {
  const step = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  const scaled = (bytes / 1024 ** step).toLocaleString(undefined, { maximumFractionDigits: 1 });
  return `${scaled} ${["B", "KiB", "MiB", "GiB", "TiB"][step]}`;
}

export function span(seconds) {
  const [length, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([length]) => seconds >= 2 * length) ?? [1, "s"];
  return `${count(seconds / length)} ${unit}`;
}

export const moment = (text) => new Date(text).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });

export const sum = (items, field) => items.reduce((total, item) => total + item[field], 0);

export const lastLine = (text) => text.trim().split("\n").at(-1);
