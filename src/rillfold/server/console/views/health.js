// Members, replicas, lag and dead letters. Each part loads by itself, so one outage hides no other.

import { get, path } from "lib/api.js";
import { h } from "lib/dom.js";
import { number, some } from "lib/format.js";
import { badge, empty, heading, moment, name, notice, numeric, section, table } from "lib/parts.js";
import { region } from "lib/region.js";
import { link } from "lib/route.js";

const EVERY_MS = 2000;
export const ENGINES = { sqlite: "SQLite", farm: "Redis farm", cassandra: "Cassandra" };

export async function health(parameters, signal) {
  const part = (target, draw) => region(signal, () => get(target, {}, signal), draw, EVERY_MS);
  const stream = parameters.get("letters");
  if (stream) {
    return [
      h("a.back", { href: link("health") }, "← Health"),
      heading(["Dead letters of ", name(stream)]),
      await part(path`/v1/streams/${stream}/dead-letters`, letters),
    ];
  }
  const [cluster, store, needs, lags] = await Promise.all([
    part("/v1/cluster", members),
    part("/v1/status", replicas),
    part("/v1/features", dependencies),
    region(signal, () => loadStreams(signal), streams, EVERY_MS),
  ]);
  return [
    heading("Health"),
    section("Members", cluster),
    section("Replicas", store),
    section("Streams", lags),
    needs,
  ];
}

/** How each stream is doing, or null if this store can have none. */
export async function loadStreams(signal) {
  const { log } = await get("/v1/status", {}, signal);
  return log ? (await get("/v1/status/streams", {}, signal)).streams : null;
}

export const noLog = () =>
  empty("This store has no log.", "Streams need one: ", h("code", "--log kafka://HOST:PORT"));

function members(view) {
  const roles = [["leader", view.leader], ...Object.entries(view.singletons)];
  const row = (member) => [
    [member.address, member.address === view.address && h("span.muted", " this server")],
    standing(member),
    name(member.zone ?? "–"),
    name(member.info.url ?? "–"),
    roles.flatMap(([role, address]) => (address === member.address ? [role] : [])).join(", "),
  ];
  return [
    !view.majority && notice("bad", "This server cannot reach a majority of the members."),
    view.majority && !view.converged && notice("warn", "The members do not all agree on this yet."),
    table("Members", ["Address", "Status", "Zone", "URL", "Roles"], view.members.map(row)),
  ];
}

function standing({ status, reachable, suspect }) {
  if (!reachable) return badge("bad", "unreachable");
  if (suspect) return badge("warn", "suspect");
  return badge({ up: "good", down: "bad" }[status] ?? "warn", status);
}

function replicas({ engine, replicas }) {
  if (engine === "sqlite") {
    return empty("SQLite keeps one copy.", "A Redis farm or Cassandra lists its servers here.");
  }
  const row = ({ address, replica, problem, voting, needs_walk }) => [
    address,
    problem ? badge("bad", "down") : voting ? badge("good", "up") : badge("warn", "refilling"),
    replica === null ? ENGINES[engine] : `Replica ${replica + 1}`,
    h("div.wrap", problem ?? (needs_walk && "It may have missed writes, which a walk will bring.")),
  ];
  return table("Replicas", ["Address", "Status", "Part of", "Note"], replicas.map(row));
}

function dependencies({ dependencies }) {
  const row = ({ name: needed, up, reason }) => [
    needed,
    up ? badge("good", "up") : badge("bad", "down"),
    h("div.wrap", name(reason)),
  ];
  const columns = ["Name", "Status", "Note"];
  return dependencies.length > 0 && section("Dependencies", table("Dependencies", columns, dependencies.map(row)));
}

function streams(found) {
  if (!found) return noLog();
  if (!found.length) return empty("There are no streams yet.");
  const row = ({ name: stream, lag, rebuilding, dead_letters: count }) => [
    h("a", { href: link("stats", { stream }), "data-key": `stream ${stream}` }, name(stream)),
    lag === null
      ? badge("bad", "log unreachable")
      : rebuilding
        ? badge("warn", "rebuilding")
        : badge("good", "serving"),
    lag === null ? "unknown" : some(lag, "record"),
    count === null
      ? h("span.muted", { title: "It has no source, so it refuses bad events instead." }, "–")
      : h("a", { href: link("health", { letters: stream }), "data-key": `letters ${stream}` }, number(count)),
  ];
  return table("Streams", ["Stream", "Status", numeric("Lag"), numeric("Dead letters")], found.map(row));
}

function letters({ count, letters }) {
  if (!count) return empty("Every record so far could be read.");
  const row = (letter) => [
    moment(letter.time),
    `${letter.partition} / ${letter.offset}`,
    h("div.wrap", name(letter.reason), " ", letter.partly_read && badge("warn", "partly read")),
    h("code.wrap", name(letter.text)),
    number(letter.size),
  ];
  const columns = ["Time", "Partition / offset", "Reason", "Begins", numeric("Bytes")];
  return [
    h("p.muted", `${some(count, "record")} could not be read. The latest come first.`),
    table("Dead letters", columns, letters.map(row)),
  ];
}
