// A metric at a glance.

import { queryMetric } from "charts/query.js";
import { isEstimate, points, toSeries, valueText } from "charts/series.js";

/** Its value over all time, and its `line` if it has one. A failure becomes its note. */
export async function summary(source, signal) {
  const { aggregate } = source.metric;
  const named = { stream: source.stream.name, metric: source.name };
  let answer;
  try {
    answer = await queryMetric(source, { every: aggregate === "top" ? "total" : "", range: {} }, signal);
  } catch (error) {
    return { ...named, value: "Unknown", note: error.message };
  }
  const [first, ...rest] = answer.whole ? points(answer.whole, aggregate) : [];
  const doubt = answer.lag === null || answer.rebuilding || answer.complete_from ? ", perhaps incomplete" : "";
  if (!first) return { ...named, value: "–", note: `No events${doubt}` };
  if (aggregate === "top") {
    const followers = rest.slice(0, 2).map((point) => point.part).join(", ");
    return { ...named, value: first.part, note: `leads${followers && `, before ${followers}`}${doubt}` };
  }
  const { times, series } = toSeries(answer.rows, aggregate, first.part && [first.part]);
  return {
    ...named,
    value: `${isEstimate(first) ? "≈ " : ""}${valueText(first.value)}`,
    note: `${first.part ?? aggregate} over all time${doubt}`,
    line: times.length > 1 && series.length > 0 && { times, series, open: answer.open },
  };
}
