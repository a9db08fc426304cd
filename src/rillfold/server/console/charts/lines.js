// Series over time, as lines with a band for each estimate's bounds.

import { boundsText, extent, isEstimate, valueText } from "charts/series.js";
import { h, svg, swap } from "lib/dom.js";
import { name } from "lib/parts.js";

const HEIGHT = 300;
const MARGIN = { top: 12, right: 20, bottom: 28, left: 52 };
const TICK_ROOM = 84;
const DOTS_UP_TO = 32;

const compact = new Intl.NumberFormat(undefined, { notation: "compact", maximumSignificantDigits: 3 });

/**
 * `open` says that the last bucket has not ended, and the first `doubtful` ones may lack events.
 * `cursor.time` holds the bucket that the user points at, from one drawing to the next.
 */
export function lineChart(chart) {
  const { title, times, series, calendar, grain, cursor } = chart;
  const [picture, tip] = [h("div"), h("div.tip", { role: "status", hidden: true })];
  let x, marks;

  function point(index) {
    cursor.time = times[index];
    tip.hidden = cursor.time === undefined;
    if (tip.hidden) return swap(marks.group);
    const here = series.map((each) => each.points[index]);
    swap(marks.group, marks.at(index, here));
    const line = (each, slot) =>
      h("div", swatch(slot), h("bdi.clip", each.label || title), h("strong", valueText(here[slot]?.value)),
        here[slot] && isEstimate(here[slot]) && h("span.muted", boundsText(here[slot])));
    const unfinished = chart.open && index === times.length - 1;
    swap(tip, h("p", calendar.bucket(cursor.time, grain), unfinished && ", so far"), series.map(line));
    const room = plot.clientWidth - tip.offsetWidth;
    const left = x(index) + 14 <= room ? x(index) + 14 : x(index) - 14 - tip.offsetWidth;
    tip.style.left = `${Math.max(0, left)}px`;
  }

  function onkeydown(event) {
    const last = times.length - 1;
    const at = times.indexOf(cursor.time);
    const moves = { ArrowLeft: at < 0 ? last : Math.max(0, at - 1), ArrowRight: Math.min(last, at + 1),
      Home: 0, End: last, Escape: -1 };
    if (event.altKey || event.metaKey || !(event.key in moves)) return;
    event.preventDefault();
    point(moves[event.key]);
  }

  function onpointermove(event) {
    const share = (event.clientX - plot.getBoundingClientRect().left - x(0)) / (x(1) - x(0) || 1);
    point(Math.max(0, Math.min(times.length - 1, Math.round(share))));
  }

  const plot = h(
    "div.plot",
    {
      tabindex: 0,
      role: "group",
      "aria-label": `A chart of ${title}. The arrow keys read its values.`,
      "data-key": "plot",
      onkeydown,
      onpointermove,
      onpointerdown: onpointermove,
      onpointerleave: (event) => event.pointerType === "mouse" && point(-1),
    },
    picture,
    tip,
  );
  new ResizeObserver(() => {
    if (!plot.clientWidth) return;
    let drawing;
    ({ drawing, x, marks } = draw(chart, plot.clientWidth));
    swap(picture, drawing);
    point(times.indexOf(cursor.time));
  }).observe(plot);

  const key = (each, slot) => h("span", swatch(slot), h("span.clip", name(each.label)));
  return [plot, series[0].label && h("div.legend", series.map(key))];
}

const swatch = (slot) => h(`i.swatch.series-${slot}`);

function draw({ times, series, calendar, grain, open, doubtful }, width) {
  const all = series.flatMap((each) => each.points.filter(Boolean));
  const levels = roundLevels(...extent(all), all.every((point) => Number.isInteger(point.value)));
  const [right, bottom] = [width - MARGIN.right, HEIGHT - MARGIN.bottom];
  const x = scale(0, times.length - 1, MARGIN.left, right);
  const y = scale(levels[0], levels.at(-1), bottom, MARGIN.top);
  const room = Math.max(2, Math.floor((right - MARGIN.left) / TICK_ROOM));
  const ticks = calendar.ticks(times, grain, room);

  const level = (value) => [
    svg("line.grid", { x1: MARGIN.left, x2: right, y1: y(value), y2: y(value) }),
    svg("text", { x: MARGIN.left - 8, y: y(value) + 4, "text-anchor": "end" }, levelText(value)),
  ];
  const tick = ([index, label]) =>
    svg("text", { x: Math.min(x(index), width - 28), y: HEIGHT - 8, "text-anchor": "middle" }, label);
  const look = { x, y, filled: series.length === 1, openAt: open ? times.length - 1 : -1,
    dotted: times.length <= DOTS_UP_TO };
  const shaded = Math.min(x(doubtful), right) - MARGIN.left;
  const group = svg("g");
  const drawing = svg(
    "svg",
    { width, height: HEIGHT, "aria-hidden": "true" },
    doubtful > 0 && svg("rect.doubtful", { x: MARGIN.left, y: MARGIN.top, width: shaded, height: bottom - MARGIN.top }),
    levels.map(level),
    (ticks.length ? ticks : [[0, calendar.bucket(times[0], grain)]]).map(tick),
    series.map((each, slot) => svg(`g.series-${slot}`, shapes(each.points, look))).reverse(),
    group,
  );
  const at = (index, here) => [
    svg("line.cursor", { x1: x(index), x2: x(index), y1: MARGIN.top, y2: bottom }),
    here.map((point, slot) => point && svg(`circle.series-${slot}`, { cx: x(index), cy: y(point.value), r: 4 })),
  ];
  return { drawing, x, marks: { group, at } };
}

/** A line with no axes, for a tile. */
export function sparkline({ times, series: [{ points }], open }) {
  const [least, most] = extent(points.filter(Boolean));
  const look = { x: scale(0, times.length - 1, 3, 237), y: scale(least, most, 44, 4), filled: true,
    openAt: open ? times.length - 1 : -1 };
  const frame = { viewBox: "0 0 240 48", preserveAspectRatio: "none", "aria-hidden": "true" };
  return svg("svg.sparkline.series-0", frame, shapes(points, look));
}

/** A bucket with no value breaks the line, so that a gap never looks like a zero. */
function shapes(points, { x, y, filled, openAt, dotted }) {
  const runs = [];
  points.forEach((_, index) => (points[index - 1] ? runs.at(-1).push(index) : runs.push([index])));
  const along = (run, part) => run.map((i) => `${x(i)},${y(points[i][part] ?? points[i].value)}`);
  return runs.map((run) => {
    const ended = run.filter((index) => index !== openAt);
    const floor = [`${x(run.at(-1))},${y(0)}`, `${x(run[0])},${y(0)}`];
    const band = [...along(run, "high"), ...along(run, "low").reverse()];
    return [
      filled && svg("polygon.area", { points: [...along(run, "value"), ...floor].join(" ") }),
      run.some((index) => isEstimate(points[index])) && svg("polygon.band", { points: band.join(" ") }),
      svg("polyline", { points: along(ended, "value").join(" ") }),
      ended.length < run.length && svg("polyline.open", { points: along(run.slice(-2), "value").join(" ") }),
      (dotted || run.length === 1) && run.map((i) => svg("circle", { cx: x(i), cy: y(points[i].value), r: 3 })),
    ];
  });
}

function scale(from, to, start, end) {
  if (from === to) return () => (start + end) / 2;
  return (value) => Math.round((start + ((Number(value) - from) / (to - from)) * (end - start)) * 10) / 10;
}

function roundLevels(least, most, whole) {
  const rough = Math.max((most - least) / 5, whole ? 1 : 0);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].find((factor) => factor * power >= rough) * power;
  const [first, last] = [Math.floor(least / step), Math.ceil(most / step)];
  return Array.from({ length: last - first + 1 }, (_, index) => (first + index) * step);
}

function levelText(value) {
  const size = Math.abs(value);
  return size >= 1e15 || (size && size < 1e-3) ? value.toExponential(1) : compact.format(value);
}
