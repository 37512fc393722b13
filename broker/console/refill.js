// Draws a part of the page anew, and keeps the keyboard's place in it.

import { present } from "./dom.js";

const CONTROLS = "a, button, input, select, textarea, summary, pre[tabindex]";

/** What tells a control from the others, wherever its row has moved to. */
function identity(control) {
  const row = control.closest("tr")?.cells[0].textContent;
  const name = control.name || control.getAttribute("href") || control.ariaLabel || control.textContent;
  return JSON.stringify([control.tagName, row, name]);
}

function controlsLike(box, wanted) {
  return [...box.querySelectorAll(CONTROLS)].filter((control) => identity(control) === wanted);
}

/**
 * Gives a function that puts the focus back after `box` was drawn anew, if it is in there now.
 * A control whose text may change, such as from Pause to Resume, needs a `name`.
 */
export function noteFocus(box) {
  const focused = document.activeElement;
  if (!box.contains(focused)) return () => {};
  const wanted = identity(focused);
  const nth = controlsLike(box, wanted).indexOf(focused);
  return () => {
    const successor = controlsLike(box, wanted)[nth];
    if (successor && !successor.disabled) {
      successor.focus({ preventScroll: true });
    } else {
      // Another control must not get a key that was meant for the one that has gone.
      box.tabIndex = -1;
      box.focus({ preventScroll: true });
    }
  };
}

export function refill(box, children) {
  const restoreFocus = noteFocus(box);
  box.replaceChildren(...present(children));
  restoreFocus();
}
