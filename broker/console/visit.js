// One stay on a page. It says when the page is left, and keeps what Back is to bring back.

const MOST_REMEMBERED = 50;

/** What each entry of the browser's history remembers, by the id in its state. The last visited comes last. */
const memories = new Map();
let memory = {};
let leaving = new AbortController();

/** Ends the visit before, and gives the memory of the history entry that is now shown. */
export function beginVisit() {
  leaving.abort();
  leaving = new AbortController();
  memory.scrollY = scrollY;

  const id = history.state?.visit ?? Math.random();
  history.replaceState({ visit: id }, "");
  memory = memories.get(id) ?? {};
  memories.delete(id);
  memories.set(id, memory);
  if (memories.size > MOST_REMEMBERED) memories.delete(memories.keys().next().value);
  return memory;
}

/** An object in which the page may keep anything. It gets the same one after Back or Forward. */
export const pageMemory = () => memory;

/** It is aborted when the page that is now shown is left. */
export const pageSignal = () => leaving.signal;
