// Numbers, times and JSON values, as text.

import { stringify } from "lib/json.js";

const whole = new Intl.NumberFormat();
const fraction = new Intl.NumberFormat(undefined, {
  maximumSignificantDigits: 4,
  maximumFractionDigits: 2,
  roundingPriority: "morePrecision",
});
const time = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });
const dateAndTime = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "long" });

const UNITS = [
  ["y", 365 * 86_400],
  ["d", 86_400],
  ["h", 3600],
  ["min", 60],
];

export const isNumber = (value) => typeof value === "number" || typeof value === "bigint";

/** Integers keep every digit. */
export function number(value) {
  if (typeof value === "bigint" || Number.isSafeInteger(value)) return whole.format(value);
  const size = Math.abs(value);
  return size < 1e-6 || size > 1e15 ? value.toExponential(3) : fraction.format(value);
}

export const some = (count, noun) => `${number(count)} ${noun}${Number(count) === 1 ? "" : "s"}`;

/** Any JSON value, on one line. */
export const text = (value) => (typeof value === "string" ? value : stringify(value));

export const clock = (moment) => time.format(new Date(moment));

export const when = (moment) => dateAndTime.format(new Date(moment));

export function ago(moment) {
  const seconds = (Date.now() - new Date(moment)) / 1000;
  const [unit, length] = UNITS.find(([, length]) => Math.abs(seconds) >= length) ?? [];
  if (!unit) return "just now";
  const span = `${Math.floor(Math.abs(seconds) / length)} ${unit}`;
  return seconds > 0 ? `${span} ago` : `in ${span}`;
}
