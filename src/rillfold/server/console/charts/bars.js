// One value for each series, as bars with a whisker for each estimate's bounds.

import { boundsText, extent, isEstimate, valueText } from "charts/series.js";
import { h, svg } from "lib/dom.js";

export function barChart({ title, series }) {
  const [least, most] = extent(series.map(({ points: [point] }) => point));
  const share = (value) => ((Number(value) - least) / (most - least)) * 100;
  const across = (from, to) => ({
    x: `${Math.min(share(from), share(to))}%`,
    width: `${Math.abs(share(to) - share(from))}%`,
  });
  const bar = ({ label, points: [point] }) => [
    h("bdi.clip", { title: label }, label || title),
    svg(
      "svg.series-0",
      { height: 20, "aria-hidden": "true" },
      svg("rect", { ...across(0, point.value), height: 20, rx: 3 }),
      isEstimate(point) && svg("rect.whisker", { ...across(point.low, point.high), y: 8, height: 4 }),
    ),
    h("span.numeric", { title: boundsText(point) }, valueText(point.value)),
  ];
  return h("div.bars", series.map(bar));
}
