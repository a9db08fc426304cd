// Choosing a metric, a range, a granularity and tags.

import { Calendar, GRAINS } from "charts/calendar.js";
import { figure } from "charts/figure.js";
import { grainsOf, queryMetric } from "charts/query.js";
import { get } from "lib/api.js";
import { h } from "lib/dom.js";
import { own } from "lib/json.js";
import { code, empty, field, form, heading, input, select } from "lib/parts.js";
import { region } from "lib/region.js";
import { changed, go, link } from "lib/route.js";
import { noLog } from "views/health.js";
import { pinButton } from "views/pins.js";

const EVERY_MS = 5000;
const RANGES = new Map([
  ["", "All time"],
  ["1h", "Last hour"],
  ["24h", "Last 24 hours"],
  ["7d", "Last 7 days"],
  ["30d", "Last 30 days"],
  ["1y", "Last year"],
  ["custom", "From … to …"],
]);
const QUANTILES = ["p50", "p75", "p90", "p95", "p99", "p999"];
const SPREAD = ["p50", "p90", "p99"];

const EXAMPLE = `db.stats.count("signups", tags={"plan": "free"})
db.stats.unique("visitors", "ann")`;

const change = (changes) => go(changed(changes));

/** Every stream, or null if this store can have none. */
export async function listStreams(signal) {
  const { log } = await get("/v1/status", {}, signal);
  return log ? (await get("/v1/streams", {}, signal)).streams : null;
}

export const metricsOf = (stream) => Object.keys(stream?.definition.metrics ?? {});

export async function stats(parameters, signal) {
  const streams = await listStreams(signal);
  if (!streams) return [heading("Stats"), noLog()];
  const streamName = parameters.get("stream") ?? streams.find((each) => metricsOf(each).length)?.name;
  if (!streamName) return [heading("Stats"), empty("There are no metrics yet.", code(EXAMPLE))];

  const stream = streams.find((each) => each.name === streamName);
  const metricName = parameters.get("metric") ?? metricsOf(stream)[0];
  const metric = own(stream?.definition.metrics, metricName);
  const range = Object.fromEntries(["last", "from", "to"].map((key) => [key, parameters.get(key)]));
  const open = (stream, metric) => go(link("stats", { stream, metric, ...range }));
  const streamNames = [...new Set([...streams.map((each) => each.name), streamName])];
  const metricNames = [...new Set([...metricsOf(stream), metricName ?? ""])];
  const choosers = [
    field("Stream", select("stream", streamNames, streamName, open)),
    field("Metric", select("metric", metricNames, metricName, (to) => open(streamName, to))),
  ];
  if (!metric) {
    const title = !stream ? "There is no such stream." : metricName ? "There is no such metric." : "This stream has no metrics.";
    return [heading("Stats"), h("div.controls", choosers), empty(title)];
  }
  history.replaceState(null, "", changed({ stream: streamName, metric: metricName }));

  const calendar = new Calendar(stream.definition.timezone);
  const by = parameters.getAll("by");
  const every = parameters.get("every") ?? (metric.aggregate === "top" ? "total" : "auto");
  const quantile = parameters.get("quantile") ?? (by.length ? "p50" : "all");
  const spread = every === "total" ? QUANTILES : SPREAD;
  const parts = metric.aggregate === "quantiles" && (quantile === "all" ? spread : [quantile]);
  const filters = [...parameters.keys()].filter((key) => key.startsWith("where."));
  const filter = Object.fromEntries(filters.map((key) => [key, parameters.getAll(key)]));
  const asked = { every: every === "auto" ? undefined : every, by, filter, range };
  const ranged = Object.values(range).some(Boolean);

  const grains = [["auto", "Automatic"], ...grainsOf(metric).map((grain) => [grain, `By ${grain}`]), ["total", "One total"]];
  const splits = [["", "Nothing"], ...(metric.by ?? [])];
  const quantiles = [["all", "Several"], ...QUANTILES];
  return [
    heading("Stats", pinButton(`${metricName} of ${streamName}`)),
    h(
      "div.controls",
      choosers,
      rangeControls(range, calendar),
      field("Granularity", select("every", grains, every, (every) => change({ every }))),
      metric.by && field("Split by", select("by", splits, by[0], (by) => change({ by }))),
      parts && field("Quantile", select("quantile", quantiles, quantile, (quantile) => change({ quantile }))),
    ),
    metric.by && tagFilters(metric.by, filter),
    await region(
      signal,
      () => queryMetric({ stream, name: metricName, metric }, asked, signal),
      figure({ title: metricName, metric, calendar, parts, ranged }),
      EVERY_MS,
    ),
  ];
}

/** The server reads a time that has no offset in the stream's zone. */
function rangeControls({ last, from, to }, calendar) {
  const custom = !last && Boolean(from || to);
  const midnight = (days) => `${calendar.wall(Date.now() + days * GRAINS.day).slice(0, 10)}T00:00`;
  const choose = (choice) =>
    choice === "custom"
      ? change({ last: null, from: midnight(-6), to: midnight(1) })
      : change({ last: choice, from: null, to: null });
  const options = [...RANGES, ...(last && !RANGES.has(last) ? [[last, `Last ${last}`]] : [])];
  const bound = (key, value) => {
    const wall = /(Z|[+-]\d\d:\d\d)$/.test(value) ? calendar.wall(value) : value?.replace(/^.{10}$/, "$&T00:00");
    return input(key, wall, { type: "datetime-local" });
  };
  return [
    field("Range", select("range", options, custom ? "custom" : (last ?? ""), choose)),
    custom &&
      form("controls", change, field("From", bound("from", from)), field("Before", bound("to", to)),
        h("button", { "data-key": "apply" }, "Apply")),
  ];
}

function tagFilters(fields, filter) {
  const chip = (key, tag) => {
    const href = changed({ [key]: filter[key].filter((other) => other !== tag) });
    const label = `${key.slice("where.".length)} = ${tag}`;
    return h("a.chip", { href, "aria-label": `Remove the filter ${label}` }, h("bdi.clip", label), "×");
  };
  const add = ({ field, tag }) => {
    const key = `where.${field}`;
    change({ [key]: [...new Set([...(filter[key] ?? []), tag])] });
  };
  const option = (field) => h("option", { value: field }, field);
  return form(
    "controls.filters",
    add,
    h("span.muted", "Only"),
    h("select", { name: "field", "aria-label": "Field to filter", "data-key": "field" }, fields.map(option)),
    input("tag", null, { required: true, placeholder: "tag", "aria-label": "Tag to keep" }),
    h("button", { "data-key": "filter" }, "Filter"),
    Object.entries(filter).map(([key, tags]) => tags.map((tag) => chip(key, tag))),
  );
}
