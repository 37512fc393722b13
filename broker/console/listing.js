// A list of any length, one page at a time, with a search box.

import { get, withQuery } from "./api.js";
import { buttonLink, empty, h, section, table } from "./dom.js";
import { field, form } from "./forms.js";
import { live } from "./live.js";

const PAGE = 100;

/** Puts the text into the address of the page `route`, which then begins at its first rows. */
export function searchBox(route, search = "", label = "Name has") {
  const apply = async (given) => {
    location.hash = withQuery(`#/${route}`, { search: given.search });
  };
  return form("form.row.search", apply, field(label, { name: "search", type: "search", value: search }), h("button", "Search"));
}

/**
 * Shows the page of `url` that the address asks for. `choice` narrows the list. `place` is the parameter of the
 * address that has the name before this page, so that two lists can share an address.
 */
export function pagedTable({ route, query, url, choice, place = "after", heading = "", columns, advice }) {
  const { search, [place]: after } = query;
  // One more than is shown tells whether there is a next page.
  const load = () => get(url, { ...choice, search, after, limit: PAGE + 1 });
  const turn = (text, name) => buttonLink(withQuery(route, { ...query, [place]: name }), text);
  const draw = (rows) => {
    const turns = [after && turn("First page", ""), rows.length > PAGE && turn("Next page", rows[PAGE - 1].name)];
    const shown = rows.length === 0 && (search || after) ? empty("No name matches.") : table(columns, rows.slice(0, PAGE), advice);
    return section(heading, shown, turns.some(Boolean) && h("div.row.turns", turns));
  };
  return live(load, draw);
}
