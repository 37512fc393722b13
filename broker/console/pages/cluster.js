import { get } from "../api.js";
import { badge, empty, section, table, title } from "../dom.js";
import { plural, size } from "../format.js";
import { live } from "../live.js";

const TONES = { leader: "green", follower: "blue", learner: "amber", unreachable: "red", outside: "amber" };
const ALONE = "This broker is alone, and has one copy of its data. The manual's page on clusters shows how to run three nodes.";

/** A node that does not answer has only an address and a role. */
const ifKnown = (value, show) => (value === null ? "" : show(value));

/** A node that does not answer may be a learner. Counting it as a voter errs on the safe side. */
function margin(nodes) {
  const countOf = (...roles) => nodes.filter((node) => roles.includes(node.role)).length;
  const [voting, silent] = [countOf("leader", "follower"), countOf("unreachable")];
  const full = nodes.filter((node) => node.role === "follower" && node.is_full).length;
  const spare = voting - full - Math.floor((voting + silent) / 2) - 1;
  return spare > 0 ? `The cluster can lose ${plural(spare, "node")}.` : "The cluster cannot lose any more nodes.";
}

function notes(node) {
  const differing = node.differing_settings.join(", ");
  const all = [node.is_drained && "Drained.", node.is_full && "Its disk is full.", differing && `It differs from the leader in ${differing}.`];
  return all.filter(Boolean).join(" ");
}

function draw(nodes) {
  if (nodes.every((node) => node.role === "outside")) return section("", empty(ALONE));
  const columns = {
    Node: (node) => node.address,
    Role: (node) => badge(node.role, TONES[node.role]),
    "Entries behind": (node) => ifKnown(node.lag, Number),
    "Free space": (node) => ifKnown(node.free_bytes, size),
    Clock: (node) => ifKnown(node.clock_offset_ms, (millis) => `${millis > 0 ? "+" : ""}${millis} ms`),
    Version: (node) => ifKnown(node.version, String),
    Notes: notes,
  };
  return section(margin(nodes), table(columns, nodes));
}

export async function cluster() {
  return [title("Cluster"), await live(() => get("cluster/nodes"), draw, 1000)];
}
