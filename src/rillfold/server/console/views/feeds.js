// Opening a feed, and keeping its page live.

import { call, get, write } from "lib/api.js";
import { h, swap } from "lib/dom.js";
import { watch } from "lib/live.js";
import { attempt, badge, code, empty, field, form, heading, input, name, section, select, tabs } from "lib/parts.js";
import { region } from "lib/region.js";
import { changed, go, link } from "lib/route.js";
import { sleep } from "lib/time.js";
import { feedPage } from "views/feed-page.js";
import { loadPins, pinButton, pinCards } from "views/pins.js";
import { listStreams } from "views/stats.js";

const PAGE = 20;
const EVERY_MS = 4000; // Reactions and scores change with no event.
const GAP_MS = 200;
const REST_PER_WORK = 3;

/** Each setting's label and default. */
const SETTINGS = {
  viewer: ["Viewer", ""],
  reactions: ["Reaction", "like"],
  by: ["Group by", "verb, object"],
  window: ["Within", "1d"],
  timezone: ["Time zone", "UTC"],
  actor: ["Actor field", "actor"],
  ranking: ["Ranking", '{\n  "half_life": "6h",\n  "reactions": {"like": 1}\n}'],
};
const REACTING = ["viewer", "reactions"];
const GROUPING = ["by", "window", "timezone", "actor"];
const KINDS = new Map([
  ["", { label: "Newest", target: "/v1/feeds/items", takes: REACTING }],
  ["grouped", { label: "Grouped", target: "/v1/feeds/groups", takes: [...REACTING, ...GROUPING] }],
  ["notifications", { label: "Notifications", target: "/v1/notifications", takes: GROUPING }],
  ["ranked", { label: "Ranked", target: "/v1/feeds/ranked", takes: [...REACTING, "ranking"] }],
]);

const EXAMPLE = `db.feeds.add("user:bo", "post:17", data={"title": "Hello"})
db.feeds.follow("home:ann", "user:bo")`;

export async function feeds(parameters, signal) {
  const feed = parameters.get("feed");
  if (!feed) return chooser(signal);

  const kind = KINDS.has(parameters.get("kind")) ? parameters.get("kind") : "";
  const { target, takes: keys } = KINDS.get(kind);
  const settings = Object.fromEntries(keys.map((key) => [key, parameters.get(key) ?? SETTINGS[key][1]]));
  const { ranking, by, ...plain } = settings;
  const [cursor, only] = [parameters.get("cursor"), parameters.get("only")];
  const query = { feed, cursor, only, limit: PAGE, ...plain, by: by?.split(",").map((key) => key.trim()) };

  let [connected, paused, held] = [undefined, false, undefined];
  const read = () => call(ranking ? "POST" : "GET", target, { query, signal, json: ranking });
  const load = async () => (paused && held) || (held = await read());
  const act = async (target, body, query) => {
    await attempt(() => write("POST", target, body, query));
    held = undefined;
    await page.refresh();
  };
  const page = await region(signal, load, feedPage({ feed, cursor, only, ...settings }, act), EVERY_MS);

  const status = h("div.live");
  function showStatus() {
    const onclick = () => {
      paused = !paused;
      showStatus();
      page.refresh();
    };
    const [tone, label] = paused
      ? ["plain", "Paused"]
      : connected
        ? ["good", "Live"]
        : ["warn", connected === undefined ? "Connecting" : "Reconnecting"];
    swap(status, badge(tone, label), h("button", { onclick, "data-key": "pause" }, paused ? "Resume" : "Pause"));
  }
  showStatus();
  watch("/v1/feeds/live", { feed, counts: kind === "notifications" }, signal, {
    onChange: unhurried(page, signal),
    onState(now) {
      if (now === connected) return;
      connected = now;
      showStatus();
      if (!connected && !document.hidden) page.refresh(); // Finds out why.
    },
  });

  const tab = ([each, { label }]) => [label, changed({ kind: each, cursor: null, only: null }), each === kind];
  const apply = (given) => {
    const usual = (key) => given[key] === SETTINGS[key]?.[1];
    const kept = Object.keys(given).map((key) => [key, usual(key) ? null : given[key]]);
    go(changed({ ...Object.fromEntries(kept), cursor: null }));
  };
  const control = (key) =>
    key === "ranking"
      ? h("textarea", { name: key, "data-key": key, rows: 4, spellcheck: "false" }, ranking)
      : input(key, settings[key], { placeholder: key === "viewer" && "a user, to react as" });
  const setting = (key) => field(SETTINGS[key][0], control(key));
  const filters = [["", "All"], ["unseen", "Unseen"], ["unread", "Unread"]];
  return [
    heading(name(feed), status, pinButton(feed)),
    tabs("Kind of feed", [...KINDS].map(tab)),
    h(
      "div.beside",
      page,
      form(
        "card.settings",
        apply,
        field("Feed", input("feed", feed, { required: true })),
        kind === "notifications" &&
          field("Show", select("only", filters, only ?? "", (only) => go(changed({ only, cursor: null })))),
        keys.map(setting),
        h("button", { "data-key": "apply" }, "Apply"),
      ),
    ),
  ];
}

/** Reads the page again, since only the server knows how an event groups, ranks or is muted. */
function unhurried(page, signal) {
  let [wanted, running] = [false, false];
  return async () => {
    wanted = true;
    if (running) return;
    for (running = true; wanted && !signal.aborted; await sleep(GAP_MS + REST_PER_WORK * page.tookMs(), signal)) {
      wanted = false;
      await page.refresh();
    }
    running = false;
  };
}

async function chooser(signal) {
  const load = async () => {
    const [pins, streams] = await Promise.all([loadPins(signal), listStreams(signal)]);
    const rules = (streams ?? []).flatMap((stream) => stream.definition.feeds ?? []);
    return { pins: pins.filter((pin) => pin.view === "feeds"), patterns: [...new Set(rules.map((rule) => rule.feed))] };
  };
  const draw = ({ pins, patterns }) => [
    pins.length > 0 && section("Pinned", pinCards(pins, () => hints.refresh())),
    patterns.length > 0 && section("Made by streams", h("p.patterns", patterns.map((pattern) => h("code", name(pattern))))),
    !pins.length && !patterns.length &&
      empty("Open a feed by its name.", "A feed exists once it has an item, or follows another.", code(EXAMPLE)),
  ];
  const hints = await region(signal, load, draw);
  return [
    heading("Feeds"),
    form(
      "controls",
      ({ feed }) => go(link("feeds", { feed })),
      field("Feed", input("feed", null, { required: true, placeholder: "home:ann" })),
      h("button.primary", "Open"),
    ),
    hints,
  ];
}
