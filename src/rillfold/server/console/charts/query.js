// Asking for a metric at a granularity that suits the range.

import { GRAINS } from "charts/calendar.js";
import { get, path } from "lib/api.js";

const BUCKETS = 200;
const UNITS = { s: 1, m: 60, h: 3600, d: 86_400, w: 7 * 86_400, y: 366 * 86_400 };

const lengthMs = (text) => parseInt(text) * UNITS[text.at(-1)] * 1000;

const keptGrains = (metric) =>
  Object.keys(GRAINS).filter((grain) => (metric.every ?? ["hour", "day"]).includes(grain));

/** The granularities that the metric's stored buckets add up to, finest first. */
export function grainsOf(metric) {
  const kept = keptGrains(metric);
  const addsUp = (grain) => kept.some((part) => part !== "week" && GRAINS[part] < GRAINS[grain]);
  return Object.keys(GRAINS).filter((grain) => kept.includes(grain) || addsUp(grain));
}

/**
 * `every` is a granularity, "total", or nothing for the finest that gives a readable chart.
 * Resolves with the answer, its `grain`, and whether its last bucket is still `open`.
 */
export async function queryMetric({ stream, name, metric }, { every, by, filter, range }, signal) {
  const target = path`/v1/streams/${stream.name}/metrics/${name}`;
  const ask = (query) => get(target, { ...filter, ...range, ...query }, signal);
  const grain = every === "total" ? undefined : every || (await suitedGrain(stream, metric, range, ask));
  const answer = await ask({ every: grain, by, fill: Boolean(grain) });
  if (grain) answer.rows = untilNow(answer.rows);
  const age = Date.now() - Date.parse(answer.rows.at(-1)?.time);
  // The whole is asked for, since unique counts and quantiles cannot be added up.
  const covered = answer.to && range.last ? { last: "", from: answer.from, to: answer.to } : {};
  const whole = grain || by?.length ? await ask(covered).catch(unlessExpired) : answer;
  return { ...answer, grain, open: age >= 0 && age < GRAINS[grain], whole: whole?.rows[0] };
}

/** An empty bucket that has not begun is no zero. */
function untilNow(rows) {
  const counts = ({ time, value }) => Date.parse(time) <= Date.now() || (value?.length ?? value);
  const end = rows.reduce((end, row) => (counts(row) ? Math.max(end, Date.parse(row.time)) : end), -Infinity);
  return rows.filter((row) => Date.parse(row.time) <= end);
}

function unlessExpired(error) {
  if (error.status !== 400) throw error;
}

async function suitedGrain(stream, metric, range, ask) {
  const [kept, grains] = [keptGrains(metric), grainsOf(metric)];
  if (!kept.length) return undefined;
  let [start, stop] = [Date.parse(range.from), Date.parse(range.to) || Date.now()];
  if (range.last) start = stop - lengthMs(range.last);
  if (Number.isNaN(start)) {
    const { rows } = await ask({ every: kept.at(-1) });
    if (!rows.length) return kept.at(-1);
    const end = Date.parse(rows.at(-1).time) + GRAINS[kept.at(-1)];
    [start, stop] = [Date.parse(rows[0].time), end];
  }
  const lasts = (grain) => {
    const retention = stream.definition.retention?.[grain];
    return !retention || Date.now() - start <= lengthMs(retention);
  };
  const isStored = (grain) => kept.some((part) => GRAINS[part] <= GRAINS[grain] && lasts(part));
  const fits = (grain) => (stop - start) / GRAINS[grain] <= BUCKETS;
  return grains.find((grain) => isStored(grain) && fits(grain)) ?? grains.at(-1);
}
