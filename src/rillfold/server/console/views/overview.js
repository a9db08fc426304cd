// How the server is, what is pinned and the first few metrics. Or, in an empty store, how to begin.

import { sparkline } from "charts/lines.js";
import { summary } from "charts/tile.js";
import { get, key } from "lib/api.js";
import { h } from "lib/dom.js";
import { some } from "lib/format.js";
import { badge, code, heading, name, section } from "lib/parts.js";
import { region } from "lib/region.js";
import { link } from "lib/route.js";
import { ENGINES, loadStreams } from "views/health.js";
import { loadPins, pinCards } from "views/pins.js";
import { listStreams, metricsOf } from "views/stats.js";

const METRICS = 6;
const EVERY_MS = 5000;

export async function overview(parameters, signal) {
  const [state, contents] = await Promise.all([
    region(signal, () => loadState(signal), drawState, EVERY_MS),
    region(signal, () => loadContents(signal), (found) => drawContents(found, () => contents.refresh()), EVERY_MS),
  ]);
  return [heading("Overview"), state, contents];
}

async function loadState(signal) {
  const ask = (target) => get(target, {}, signal);
  const [status, { members }, { features, dependencies }, streams] = await Promise.all([
    ask("/v1/status"),
    ask("/v1/cluster"),
    ask("/v1/features"),
    loadStreams(signal).catch((error) => error),
  ]);
  const known = Array.isArray(streams) ? streams : [];
  const troubles = [
    ["health", members.filter((member) => !member.reachable), "member", "unreachable"],
    ["health", status.replicas.filter((replica) => replica.problem), "replica", "down"],
    ["health", known.filter((stream) => stream.lag === null), "stream", "without a log"],
    ["health", known.filter((stream) => stream.dead_letters), "stream", "with dead letters"],
    ["flags", features.filter((feature) => feature.switch !== "on"), "feature", "switched down"],
    ["flags", features.filter((feature) => feature.cut_off.length), "feature", "cut off"],
  ].flatMap(([view, found, noun, how]) => (found.length ? [[view, `${some(found.length, noun)} ${how}`]] : []));
  for (const { name, up } of dependencies) if (!up) troubles.push(["health", `${name} is down`]);
  if (streams instanceof Error) troubles.push(["health", "Streams cannot be read"]);
  const facts = [`Rillfold ${status.version}`, ENGINES[status.engine], some(members.length, "member")];
  return { troubles, facts: facts.join(" · ") };
}

function drawState({ troubles, facts }) {
  const sign = (tone, [view, label]) => h("a", { href: link(view), "data-key": label }, badge(tone, label));
  const signs = troubles.length ? troubles.map((each) => sign("warn", each)) : sign("good", ["health", "Healthy"]);
  return h("p.state", signs, h("span.muted", facts));
}

async function loadContents(signal) {
  const [streams, pins] = await Promise.all([listStreams(signal), loadPins(signal)]);
  const all = (streams ?? []).flatMap((stream) =>
    metricsOf(stream).map((name) => ({ stream, name, metric: stream.definition.metrics[name] })),
  );
  const tiles = await Promise.all(all.slice(0, METRICS).map((each) => summary(each, signal)));
  return { pins, tiles, metrics: all.length, log: streams !== null };
}

function drawContents({ pins, tiles, metrics, log }, onUnpin) {
  const tile = ({ stream, metric, value, note, line }) =>
    h(
      "div.card.tile",
      h("span.kind", name(stream)),
      h("a.cover", { href: link("stats", { stream, metric }), "data-key": `tile ${stream} ${metric}` }, name(metric)),
      h("bdi.value.clip", value),
      h("span.muted", note),
      line && sparkline(line),
    );
  return [
    pins.length > 0 && section("Pinned", pinCards(pins, onUnpin)),
    tiles.length > 0 &&
      section("Metrics", h("div.tiles", tiles.map(tile)),
        metrics > METRICS && h("p", h("a", { href: link("stats") }, `All ${metrics} metrics`))),
    !pins.length && !tiles.length && welcome(log),
  ];
}

function welcome(log) {
  const url = location.href.replace(/\/?[?#].*|\/$/, "");
  const opening = `import rillfold

db = rillfold.open("${url}"${key.get() ? ", api_key=KEY" : ""})`;
  const step = (title, source, ...more) => h("li.card", h("h3", title), code(source), more.length > 0 && h("p", more));
  return section(
    "Get started",
    h(
      "ol.steps",
      step("Connect from Python", opening),
      step(
        "Write to a feed",
        `db.feeds.follow("home:ann", "user:bo")\ndb.feeds.add("user:bo", "post:17", data={"title": "Hello"})`,
        h("a", { href: link("feeds", { feed: "home:ann", viewer: "ann" }) }, "Open home:ann"),
        " first, to see it arrive.",
      ),
      log && step("Count something", `db.stats.count("signups", tags={"plan": "free"})`, "Its chart appears here by itself."),
    ),
    h("p.muted", "To look around a store that is full, run ", h("code", "rillfold demo"), "."),
  );
}
