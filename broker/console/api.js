// The broker's JSON API. Paths are relative, so that the console also works behind a proxy's prefix.

import { showOutage } from "./banners.js";
import { sentence } from "./format.js";
import { pageSignal } from "./visit.js";

const PROBE_EVERY_MILLIS = 2000;
const PROBE_TIMEOUT_MILLIS = 5000;
const RETRY_AFTER_MILLIS = 1000;
/** A proxy gives the first and the last. A broker that is stopping, or has no leader, gives 503. */
const UNAVAILABLE = [502, 503, 504];

/** The broker has answered, and has said no. */
export class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** The broker has not answered, or cannot serve for now. */
export class Outage extends Error {}

/** A template tag that escapes each name in a path. */
export const path = (parts, ...names) => String.raw(parts, ...names.map(encodeURIComponent));

/** Leaves out what is empty. An empty `exact_reason` stays, since it selects the messages that have no reason. */
export function given(fields) {
  const isGiven = ([name, value]) => value || (name === "exact_reason" && value === "");
  return Object.fromEntries(Object.entries(fields).filter(isGiven));
}

/** A field that is an array is repeated. */
export function withQuery(base, fields) {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(given(fields))) {
    for (const item of [value].flat()) query.append(name, item);
  }
  return query.size > 0 ? `${base}?${query}` : base;
}

export const sleep = (millis) => new Promise((resolve) => setTimeout(resolve, millis));

async function request(url, options) {
  // The page's own address may have a name and password in it, which fetch refuses.
  const target = new URL(url, location.origin + location.pathname);
  const response = await fetch(target, options).catch(() => null);
  const answer = await response?.json().catch(() => null);
  if (!response || (response.ok && !answer)) throw new Outage("The broker does not answer.");
  if (response.ok && !answer.error) return answer;

  const cause = answer?.error ?? `the answer had the status ${response.status}`;
  if (UNAVAILABLE.includes(response.status)) throw new Outage(`The broker is not available: ${cause}.`);
  throw new Refusal(sentence(cause), response.status);
}

/** Changes something. `body` is a text, a file, or an object to send as JSON. */
export async function call(method, url, body) {
  try {
    return await request(url, { method, body: body?.constructor === Object ? JSON.stringify(body) : body });
  } catch (error) {
    if (error instanceof Outage) error.message += " Check whether this was done before you try again.";
    throw error;
  }
}

/** It is aborted when a probe times out, because a read on a dead connection might never end. */
let reads = new AbortController();

/** Reads for the page that is now shown. A count may take seconds, so it ends when the page is left. */
export async function get(url, fields = {}) {
  const left = pageSignal();
  try {
    return await request(withQuery(url, fields), { signal: AbortSignal.any([left, reads.signal]) });
  } finally {
    left.throwIfAborted();
  }
}

/** Whether a topic or group is there. */
export async function exists(url) {
  try {
    return !(await get(url)).deleted;
  } catch (error) {
    if (error.status === 404) return false;
    throw error;
  }
}

/** Repeats `read` through an outage, for as long as the page is shown. */
export async function patiently(read) {
  const left = pageSignal();
  for (;;) {
    try {
      return await read();
    } catch (error) {
      if (!(error instanceof Outage)) throw error;
      showOutage(error);
    }
    await sleep(RETRY_AFTER_MILLIS);
    left.throwIfAborted();
  }
}

/** Keeps the warning of an outage true, also on a page that asks for nothing. */
export async function watchBroker() {
  for (;;) {
    await sleep(PROBE_EVERY_MILLIS);
    if (document.hidden) continue;
    const signal = AbortSignal.timeout(PROBE_TIMEOUT_MILLIS);
    try {
      // Every user may ask this, and in a cluster it takes a leader.
      await request("jobs", { signal });
      showOutage(null);
    } catch (error) {
      showOutage(error instanceof Outage ? error : null);
    }
    if (signal.aborted) {
      reads.abort();
      reads = new AbortController();
    }
  }
}
