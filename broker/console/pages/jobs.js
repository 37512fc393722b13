import { get } from "../api.js";
import { empty, section, title } from "../dom.js";
import { jobTable } from "../jobs.js";
import { live } from "../live.js";

const NONE = "There are none yet. A redrive or purge of a group's dead letters shows here, with its progress.";
const LEGEND = "Done is how many messages a job has acted on, of all that its list had. For a job that you have just started here, it is of those that the button named.";

export async function jobs() {
  const draw = (all, refresh) => section("", jobTable(all, refresh, NONE), all.length > 0 && empty(LEGEND));
  return [title("Jobs"), await live(() => get("jobs"), draw, 1000)];
}
