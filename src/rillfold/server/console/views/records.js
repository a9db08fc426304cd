// Listing, searching and reading records.

import { call, get, path } from "lib/api.js";
import { h } from "lib/dom.js";
import { text } from "lib/format.js";
import { own, stringify } from "lib/json.js";
import { code, empty, field, form, heading, input, name, notice, pager, select, table } from "lib/parts.js";
import { region } from "lib/region.js";
import { changed, go, link } from "lib/route.js";
import { PINS, pinButton } from "views/pins.js";

const PAGE = 25;
const FOUND = 100;
const COLUMNS = 6;
const TYPING_MS = 150;

const EXAMPLE = `db.records.define("tracks", search=["title"])
db.records.create("tracks", {"title": "Quiet Harbour"})`;

export async function records(parameters, signal) {
  const { collections } = await get("/v1/collections", {}, signal);
  const names = collections.map((each) => each.name);
  const chosen = parameters.get("collection") ?? names.find((each) => each !== PINS) ?? names[0];
  if (!chosen) return [heading("Records"), empty("There are no collections yet.", code(EXAMPLE))];

  const collection = collections.find((each) => each.name === chosen);
  const open = (collection) => go(link("records", { collection }));
  const chooser = field("Collection", select("collection", [...new Set([...names, chosen])], chosen, open));
  const id = parameters.get("id");
  if (id !== null) return one(chosen, id, signal);

  history.replaceState(null, "", changed({ collection: chosen }));
  const searchable = collection?.search.length > 0;
  let [words, cursor, typing] = [parameters.get("q") ?? "", parameters.get("cursor")];
  const load = () =>
    words.trim() && searchable
      ? get(path`/v1/collections/${chosen}/search`, { q: words, limit: FOUND }, signal)
      : get(path`/v1/collections/${chosen}/records`, { limit: PAGE, cursor }, signal);
  const list = await region(signal, load, (page) => results(collection, page, cursor), 10_000);

  function search({ q }) {
    if (signal.aborted) return;
    [words, cursor] = [q, null];
    history.replaceState(null, "", changed({ q, cursor }));
    list.refresh();
  }
  function oninput(event) {
    clearTimeout(typing);
    typing = setTimeout(search, TYPING_MS, { q: event.target.value });
  }
  const placeholder = `Words in ${collection?.search.join(", ")}`;
  const byId = ({ id }) => go(link("records", { collection: chosen, id }));
  return [
    heading("Records", pinButton(chosen)),
    h(
      "div.controls",
      chooser,
      searchable &&
        form("grow", search, field("Search", input("q", words, { type: "search", placeholder, oninput }))),
      form("controls", byId, field("Id", input("id", null, { required: true })), h("button", "Open")),
    ),
    list,
  ];
}

function results(collection, { records, next, more, complete }, cursor) {
  const searched = complete !== undefined;
  const behind = complete === false;
  const nothing = searched ? `No record matches${behind ? " so far" : ""}.` : "There are no records here.";
  return [
    behind && notice("warn", "The search index is catching up, so some matches may be missing."),
    records.length ? listing(collection, records) : empty(nothing),
    more && h("p.muted", `These are ${FOUND} of the matches. Add a word to narrow them.`),
    pager(cursor, next),
  ];
}

function listing(collection, records) {
  const present = new Set(records.flatMap((record) => Object.keys(record.fields)));
  const leading = [...collection.search, ...collection.unique].filter((key) => present.has(key));
  const columns = [...new Set([...leading, ...present])].slice(0, COLUMNS);
  const row = ({ id, fields }) => [
    h("a.clip", { href: link("records", { collection: collection.name, id }), "data-key": `record ${id}` }, name(id)),
    ...columns.map((key) => h("bdi.clip", text(own(fields, key)))),
  ];
  return table("Records", ["Id", ...columns.map(name)], records.map(row));
}

async function one(collection, id, signal) {
  // In a path, an id such as ".." would be taken for a step.
  const load = () => call("POST", path`/v1/collections/${collection}/get`, { body: [id], signal });
  const draw = ({ records: [record] }) =>
    record ? h("div.card", code(stringify(record.fields, 2))) : empty("No record has this id.");
  return [
    h("a.back", { href: link("records", { collection }) }, "← ", name(collection)),
    heading(name(id), pinButton(id)),
    await region(signal, load, draw, 5000),
  ];
}
