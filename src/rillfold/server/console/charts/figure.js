// A metric's answer: what it may lack, its total, a chart and a table.

import { barChart } from "charts/bars.js";
import { lineChart } from "charts/lines.js";
import { boundsText, isEstimate, points, tagText, toSeries, valueText } from "charts/series.js";
import { h, swap } from "lib/dom.js";
import { isNumber, number, some } from "lib/format.js";
import { empty, name, notice, numeric, table } from "lib/parts.js";
import { changed } from "lib/route.js";

const LINES = 8;
const BARS = 25;
const ROWS = 100;

/** Returns a function that draws each new answer. `parts` picks the quantiles to chart. */
export function figure({ title, metric, calendar, parts, ranged }) {
  const cursor = {};
  let rowsShown = ROWS;

  function chart({ rows, grain, open, complete_from }) {
    const { times, series } = toSeries(rows, metric.aggregate, parts);
    if (!series.length) return h("p.muted", "There are no numbers here to draw.");
    const most = grain ? LINES : BARS;
    const doubtful = times.filter((time) => Date.parse(time) < Date.parse(complete_from)).length;
    const shown = series.slice(0, most);
    // In a steady order, so that lines keep their colours while their sizes change.
    if (grain) shown.sort((one, other) => one.label.localeCompare(other.label));
    const drawn = { title, times, series: shown, calendar, grain, open, doubtful, cursor };
    const notes = [
      series.length > most && `The ${most} largest of ${number(series.length)} series.`,
      shown.some((each) => each.points.some(isEstimate)) &&
        `These are estimates: ${grain ? "bands" : "whiskers"} show their bounds.`,
      grain && open && "The last bucket has not ended.",
      grain && `Times are in ${calendar.zone}.`,
    ];
    return [grain ? lineChart(drawn) : barChart(drawn), h("p.footnote", notes.filter(Boolean).join(" "))];
  }

  function listing(answer, holder) {
    const { columns, count, cells } = tabulate(answer, metric, calendar);
    const onclick = () => {
      rowsShown += 10 * ROWS;
      listing(answer, holder);
    };
    const more = h("button", { onclick, "data-key": "more" }, `Show more of the ${number(count)} rows`);
    return swap(holder, table("Values", columns, cells(rowsShown)), count > rowsShown && h("div.pager", more));
  }

  return (answer) => {
    if (!answer.rows.length || (!answer.whole && answer.rows.every((row) => !row.value))) {
      const all = h("a", { href: changed({ last: null, from: null, to: null }) }, "Show all time");
      const sure = answer.lag === 0 && !answer.rebuilding;
      const title = `No events${ranged ? " in this range" : ""}${sure ? "" : " have been counted so far"}.`;
      return [warnings(answer, calendar), empty(title, ranged && all)];
    }
    return [
      warnings(answer, calendar),
      h("div.card.figure", headline(answer.whole, metric, ranged), chart(answer)),
      listing(answer, h("div")),
    ];
  };
}

export function describe({ aggregate, field, weight, where }) {
  const conditions = Object.keys(where ?? {}).join(", ");
  return [aggregate, field && ` of ${field}`, weight && ` by ${weight}`, conditions && `, filtered on ${conditions}`]
    .filter(Boolean)
    .join("");
}

function warnings({ lag, rebuilding, complete_from, skipped }, calendar) {
  return [
    lag === null && "The log cannot be reached, so any number of recent events may be missing.",
    lag > 0 && `Up to ${some(lag, "log record")} have yet to be counted.`,
    rebuilding && "This metric is being rebuilt. These values are partial, or its earlier definition's.",
    complete_from && `Events before ${calendar.bucket(complete_from, "minute")} may be missing.`,
    skipped > 0 && `${some(skipped, "event")} from before this metric was defined could not be read.`,
  ].map((warning) => warning && notice("warn", warning)).filter(Boolean);
}

function headline(whole, metric, ranged) {
  const [point] = whole && metric.aggregate !== "top" ? points(whole, metric.aggregate) : [];
  const span = ranged ? "in this range" : "over all time";
  return h(
    "div.headline",
    point && h("strong.clip", valueText(point.value)),
    point && h("span.muted", point.part, " ", span, isEstimate(point) && ` (${boundsText(point)})`),
    h("bdi.muted.aside", describe(metric)),
  );
}

/** The newest or largest rows come first. */
function tabulate({ rows, grain }, { aggregate }, calendar) {
  const tags = Object.keys(rows[0].tags);
  const wide = aggregate === "quantiles";
  const lines = rows.flatMap((row) =>
    wide ? [{ row, point: { value: row.value?.p50 } }] : points(row, aggregate).map((point) => ({ row, point })),
  );
  const size = ({ point }) => (isNumber(point.value) ? Number(point.value) : -Number.MAX_VALUE);
  lines.sort((one, other) => Date.parse(other.row.time) - Date.parse(one.row.time) || size(other) - size(one));

  const tagLink = (field, tag) =>
    h("a.clip", { href: changed({ [`where.${field}`]: tag ?? "null" }), title: "Show only this tag" }, name(tagText(tag)));
  const quantiles = Object.keys(rows.find((row) => row.value)?.value ?? {});
  const measures = wide
    ? quantiles.map((part) => [numeric(part), ({ row }) => valueText(row.value?.[part])])
    : [[numeric(aggregate === "top" ? "Weight" : "Value"), ({ point }) => h("bdi.wrap", valueText(point.value))]];
  const columns = [
    grain && ["Time", ({ row }) => calendar.bucket(row.time, grain)],
    ...tags.map((field) => [name(field), ({ row }) => tagLink(field, row.tags[field])]),
    aggregate === "top" && ["Value", ({ point }) => h("bdi.clip", point.part)],
    ...measures,
    lines.some(({ point }) => isEstimate(point)) && [numeric("Bounds"), ({ point }) => boundsText(point)],
  ].filter(Boolean);
  return {
    columns: columns.map(([title]) => title),
    count: lines.length,
    cells: (limit) => lines.slice(0, limit).map((line) => columns.map(([, cell]) => cell(line))),
  };
}
