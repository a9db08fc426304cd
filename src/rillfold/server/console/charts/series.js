// Turning the rows of any aggregate into series of points: { value, low, high }.

import { isNumber, number, text } from "lib/format.js";
import { isObject } from "lib/json.js";

const QUANTILE_ERROR = 0.01;

export const tagText = (tag) => tag ?? "(none)";

/** The points of one row. One that holds several, as quantiles do, names each by its `part`. */
export function points(row, aggregate) {
  if (aggregate === "top") {
    return row.value.map(({ value, low, high }) => ({ part: value, value: low, low, high }));
  }
  if (aggregate === "quantiles" && isObject(row.value)) {
    return Object.entries(row.value).map(([part, value]) => {
      const ends = [1 + QUANTILE_ERROR, 1 - QUANTILE_ERROR].map((share) => Number(value) / share);
      return { part, value, low: Math.min(...ends), high: Math.max(...ends) };
    });
  }
  return [{ value: row.value, low: row.low, high: row.high }];
}

export const isEstimate = (point) => isNumber(point.low) && point.low !== point.high;

export const valueText = (value) => (isNumber(value) ? number(value) : (text(value ?? undefined) ?? "–"));

export const boundsText = (point) =>
  isEstimate(point) ? `${number(point.low)} to ${number(point.high)}` : "";

/** The buckets, and each series with its point or a gap for every bucket. The largest come first. */
export function toSeries(rows, aggregate, parts) {
  const times = [...new Set(rows.map((row) => row.time))];
  const places = new Map(times.map((time, index) => [time, index]));
  const found = new Map();
  for (const row of rows) {
    for (const point of points(row, aggregate)) {
      if (!isNumber(point.value) || (parts && !parts.includes(point.part))) continue;
      const names = [...Object.values(row.tags), ...(point.part === undefined ? [] : [point.part])];
      const key = JSON.stringify(names);
      if (!found.has(key)) found.set(key, { label: names.map(tagText).join(" · "), size: 0, points: [] });
      const series = found.get(key);
      series.points[places.get(row.time)] = point;
      series.size += Math.abs(Number(point.value));
    }
  }
  return { times, series: [...found.values()].sort((one, other) => other.size - one.size) };
}

/** The least and greatest that a chart of these points must show, zero included. */
export function extent(all) {
  let [least, most] = [0, 0];
  for (const { value, low = value, high = value } of all) {
    [least, most] = [Math.min(least, Number(low)), Math.max(most, Number(high))];
  }
  return [least, most === least ? 1 : most];
}
