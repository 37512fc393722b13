import { get } from "../api.js";
import { empty, h, section, table, title } from "../dom.js";
import { moment } from "../format.js";
import { searchBox } from "../listing.js";
import { live } from "../live.js";

const MOST_SHOWN = 100;
const ABOUT = "The broker remembers a producer of Reentry's client for an hour after its last send, so as to store its resends once.";
const COLUMNS = {
  Id: (it) => h("code", it.id),
  "Last heard": (it) => moment(it.last_heard),
  "Next sequence number": (it) => it.next_sequence,
};

export async function producers({ search = "" }) {
  // One more than is shown tells whether there are more.
  const load = () => get("producers", { search, limit: MOST_SHOWN + 1 });
  const draw = (found) =>
    section(
      "",
      table(COLUMNS, found.slice(0, MOST_SHOWN), search ? "No id matches." : "There are none now."),
      found.length > MOST_SHOWN && empty(`These are the first ${MOST_SHOWN}. Search for an id to see another.`),
      empty(ABOUT),
    );
  return [title("Producers"), searchBox("producers", search, "Id has"), await live(load, draw, 5000)];
}
