// Moving flags, switching features, and the history of both.

import { get, path, write } from "lib/api.js";
import { h } from "lib/dom.js";
import { number, some } from "lib/format.js";
import { attempt, badge, empty, field, fields, form, heading, input, moment, name, pager, section, table, toast } from "lib/parts.js";
import { region } from "lib/region.js";
import { go, link } from "lib/route.js";

const PARTITIONS = 256;
const EVERY_MS = 3000;
const PAGE = 20;
const SWITCHES = { on: "good", "read-only": "warn", off: "bad" };

export async function flags(parameters, signal) {
  const [flag, cursor] = [parameters.get("flag"), parameters.get("cursor")];
  const why = input("note", null, { placeholder: "Why, or who. It goes in the history." });
  /** Shares that were moved but not yet applied, by flag. */
  const drafts = new Map();

  async function change(done, method, target, body) {
    const worked = await attempt(() => write(method, target, body, { note: why.value }));
    if (worked) toast("good", done);
    await Promise.all(regions.map((each) => each.refresh()));
    return worked;
  }

  const part = (target, query, draw) => region(signal, () => get(target, query, signal), draw, EVERY_MS);
  const card = (each) => flagCard(each, drafts, change);
  const list = ({ flags }) =>
    flags.length ? h("div.stack", flags.map(card)) : empty("There are no flags yet.", "A flag opens a feature to a share of your users.");
  const regions = await Promise.all([
    flag ? part(path`/v1/flags/${flag}`, {}, card) : part("/v1/flags", {}, list),
    part("/v1/changes", { flag, cursor, limit: PAGE }, (page) => history(page, cursor)),
    ...(flag ? [] : [part("/v1/features", {}, (found) => switches(found, change))]),
  ]);
  const [shown, changes, features] = regions;
  const note = h("div.grow", field("Note for your changes", why));
  if (flag) {
    return [
      h("a.back", { href: link("flags") }, "← Flags"),
      heading(name(flag)),
      h("div.controls", note),
      shown,
      section("History", changes),
    ];
  }

  async function create({ key }) {
    // A PUT would close a flag that has this name already, so look first.
    const made = await attempt(async () => {
      const { flags } = await get("/v1/flags", {}, signal);
      if (flags.some((each) => each.key === key)) return;
      await write("PUT", path`/v1/flags/${key}`, { partitions: 0 }, { note: why.value });
    });
    if (made) go(link("flags", { flag: key }));
  }
  return [
    heading("Flags"),
    h("div.controls", note, form("controls", create, field("New flag", input("key", null, { required: true })), h("button", "Create"))),
    shown,
    section("Feature switches", features),
    section("History", changes),
  ];
}

const percent = (partitions) => `${number(Math.round((partitions / PARTITIONS) * 1000) / 10)}%`;

function flagCard({ key, partitions, off, description, users, servers, where }, drafts, change) {
  const target = path`/v1/flags/${key}`;
  const slider = input("partitions", drafts.get(key) ?? partitions, {
    type: "range",
    min: 0,
    max: PARTITIONS,
    "aria-label": `Share of users for ${key}`,
    "data-key": `share ${key}`,
    oninput: moved,
  });
  slider.value = drafts.get(key) ?? partitions;
  const [share, apply] = [h("output"), h("button.primary", { "data-key": `apply ${key}` }, "Apply")];

  function moved() {
    const wanted = slider.valueAsNumber;
    if (wanted === partitions) drafts.delete(key);
    else drafts.set(key, wanted);
    share.textContent = slider.ariaValueText = percent(wanted);
    apply.disabled = wanted === partitions;
  }
  function save() {
    const wanted = slider.valueAsNumber;
    slider.focus();
    change(`${key} is at ${percent(wanted)}.`, "PATCH", target, { partitions: wanted });
  }
  moved();

  const turn = off ? "on" : "off";
  const onclick = () => change(`${key} is turned ${turn}.`, "POST", `${target}/${turn}`);
  const matching = Object.entries(where ?? {}).map(([field, values]) => `${field} is ${values.join(" or ")}`);
  const also = [
    users?.length > 0 && some(users.length, "named user"),
    servers?.length > 0 && some(servers.length, "server"),
    matching.length > 0 && `anyone whose ${matching.join(" and ")}`,
  ].filter(Boolean);
  return form(
    "card.flag",
    save,
    h(
      "div.title",
      h("a", { href: link("flags", { flag: key }), "data-key": `flag ${key}` }, name(key)),
      off ? badge("bad", "off") : badge(partitions ? "good" : "plain", `${percent(partitions)} of users`),
      h("button.aside", { type: "button", onclick, "data-key": `turn ${key}` }, `Turn ${turn}`),
    ),
    description && h("p.muted", name(description)),
    also.length > 0 && h("p.muted", "Also open to ", name(also.join(", ")), "."),
    h("div.share", slider, share, apply),
  );
}

function switches({ features }, change) {
  function row(feature) {
    const choice = ([to, tone]) => {
      const current = to === feature.switch;
      const onclick = () => {
        const sure = to === "on" || confirm(`Make every server refuse ${to === "off" ? "all calls" : "writes"} to ${feature.name}?`);
        if (sure) change(`${feature.name} is ${to}.`, "PUT", path`/v1/features/${feature.name}`, { switch: to });
      };
      const attributes = { onclick: current ? null : onclick, "aria-pressed": `${current}`, "data-key": `switch ${feature.name} ${to}` };
      return h(`button.${tone}`, attributes, to);
    };
    const cutOff = feature.cut_off.length > 0 && [badge("bad", "cut off"), " ", feature.reason];
    return [
      feature.name,
      h("div.segments", { role: "group", "aria-label": feature.name }, Object.entries(SWITCHES).map(choice)),
      h("div.wrap", cutOff || name(feature.note)),
    ];
  }
  return table("Feature switches", ["Feature", "Switch", "Note"], features.map(row));
}

function history({ changes, next }, cursor) {
  if (!changes.length) return empty("Nothing has been changed.");
  const row = (change) => [
    moment(change.time),
    [h("span.muted", change.kind, " "), name(change.name)],
    [h("div", change.action), fields(change.fields)],
    h("div.wrap", name(change.note)),
  ];
  return [
    table("History", ["When", "What", "Change", "Note"], changes.map(row)),
    pager(cursor, next),
  ];
}
