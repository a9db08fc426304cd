// Time as a stream's own zone tells it.

const MINUTE = 60_000;
const DAY = 1440 * MINUTE;

/** The usual length of a bucket, in milliseconds. */
export const GRAINS = { minute: MINUTE, hour: 60 * MINUTE, day: DAY, week: 7 * DAY, month: 31 * DAY };

const DATE = { month: "short", day: "numeric" };
const TIME = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const MONTH = { year: "numeric", month: "short" };

const months = (wall) => new Date(wall).getUTCFullYear() * 12 + new Date(wall).getUTCMonth();
const byTime = (ms, style) => [(wall) => Math.floor(wall / ms), style];
const byMonths = (count, style) => [(wall) => Math.floor(months(wall) / count), style];

/** Ever wider spacings for an axis: which period a wall-clock time is in, and how to write it. */
const SPACINGS = [
  ...[1, 5, 10, 15, 30, 60, 120, 180, 360, 720].map((minutes) => byTime(minutes * MINUTE, TIME)),
  ...[1, 2, 7, 14].map((days) => [(wall) => Math.floor((wall / DAY + 3) / days), DATE]),
  ...[1, 2, 3, 6].map((count) => byMonths(count, MONTH)),
  ...[1, 2, 5, 10, 50, 500].map((years) => byMonths(12 * years, { year: "numeric" })),
];

export class Calendar {
  constructor(timeZone = "UTC") {
    this.zone = timeZone;
    this.formats = new Map();
    const numeric = { year: "numeric", month: "2-digit", day: "2-digit", ...TIME };
    this.parts = new Intl.DateTimeFormat("en-US", { timeZone, ...numeric });
  }

  /** `2026-01-31T12:00`, as the zone's clocks show it. */
  wall(time) {
    const parts = this.parts.formatToParts(new Date(time)).map(({ type, value }) => [type, value]);
    const { year, month, day, hour, minute } = Object.fromEntries(parts);
    return `${year}-${month}-${day}T${hour}:${minute}`;
  }

  /** Names a bucket. The zone's name tells apart the two hours that repeat in autumn. */
  bucket(time, grain) {
    const date = { year: "numeric", ...DATE };
    const styles = { month: MONTH, week: date, day: { weekday: "short", ...date } };
    const label = this.format(time, styles[grain] ?? { ...date, ...TIME, timeZoneName: "short" });
    return grain === "week" ? `Week of ${label}` : label;
  }

  /** At most `room` of the buckets, at round times, each as [index, label]. */
  ticks(times, grain, room) {
    const walls = times.map((time) => Date.parse(`${this.wall(time)}Z`));
    for (const [period, style] of SPACINGS) {
      const begins = (wall, index) => period(wall) !== period(walls[index - 1] ?? wall - MINUTE);
      const indexes = walls.flatMap((wall, index) => (begins(wall, index) ? [index] : []));
      if (indexes.length > room) continue;
      return indexes.map((index) => {
        const dated = style === TIME && (walls[index] % DAY === 0 || GRAINS[grain] >= DAY);
        return [index, this.format(times[index], grain === "month" && style.year === undefined ? MONTH : dated ? DATE : style)];
      });
    }
    return [];
  }

  format(time, style) {
    const key = JSON.stringify(style);
    if (!this.formats.has(key)) {
      this.formats.set(key, new Intl.DateTimeFormat(undefined, { timeZone: this.zone, ...style }));
    }
    return this.formats.get(key).format(new Date(time));
  }
}
