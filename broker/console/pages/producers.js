import { get } from "../api.js";
import { empty, h, section, table, title } from "../dom.js";
import { count, moment } from "../format.js";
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
  const load = async () => {
    const matching = (await get("producers")).filter((it) => it.id.includes(search.toUpperCase()));
    matching.sort((one, other) => Date.parse(other.last_heard) - Date.parse(one.last_heard));
    return { total: matching.length, latest: matching.slice(0, MOST_SHOWN) };
  };
  const draw = ({ total, latest }) =>
    section(
      "",
      table(COLUMNS, latest, search ? "No id matches." : "There are none now."),
      total > latest.length && empty(`These are the latest ${latest.length} of ${count(total)}.`),
      empty(ABOUT),
    );
  return [title("Producers"), searchBox("producers", search, "Id has"), await live(load, draw, 5000)];
}
