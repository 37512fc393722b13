// The two warnings at the top of the window.

import { moment } from "./format.js";

/** Shows why the last thing that was tried has failed. Null takes that away. */
export function showTrouble(error) {
  // The reads of a page that was left are aborted, which is no news.
  if (error?.name === "AbortError") return;
  const banner = document.getElementById("trouble");
  banner.hidden = !error;
  banner.textContent = error?.message ?? "";
}

/** Warns that the broker does not answer. Null takes that away. */
export function showOutage(error) {
  const banner = document.getElementById("outage");
  const isNews = banner.hidden;
  banner.hidden = !error;
  if (error && isNews) {
    banner.textContent = `${error.message} This began at ${moment(Date.now())}. The page may be out of date, and will recover by itself.`;
  }
}
