// Views that are pinned to the overview, for everyone. Each is a record: { title, note, view }.

import { get, path, write } from "lib/api.js";
import { h } from "lib/dom.js";
import { text } from "lib/format.js";
import { attempt, name, toast } from "lib/parts.js";
import { link, read } from "lib/route.js";

export const PINS = "console-pins";
const COLLECTION = `/v1/collections/${PINS}`;

export function pinButton(suggestion) {
  async function pin() {
    const title = prompt("Pin this view to the overview, as:", suggestion);
    if (!title) return;
    const fields = { title, view: location.hash };
    const pinned = await attempt(async () => {
      await write("PUT", COLLECTION, {});
      await write("POST", `${COLLECTION}/records`, { fields });
    });
    if (pinned) toast("good", "Pinned to the overview.");
  }
  return h("button", { onclick: pin, "data-key": "pin" }, "Pin");
}

export async function loadPins(signal) {
  const { collections } = await get("/v1/collections", {}, signal);
  if (!collections.some((collection) => collection.name === PINS)) return [];
  const { records } = await get(`${COLLECTION}/records`, { limit: 1000 }, signal);
  // Anyone who can write a record can write one of these, so the link is rebuilt from its parts.
  return records.map(({ id, fields: { title = id, note = "", view = "" } }) => {
    const route = read(text(view));
    const href = link(route.view, route.parameters);
    return { id, title: text(title), note: text(note), view: route.view, href };
  });
}

export function pinCards(pins, onChange) {
  const unpin = (id) =>
    attempt(() => write("DELETE", COLLECTION + path`/records/${id}`)).then(onChange);
  const card = ({ id, title, note, view, href }) =>
    h(
      "div.card.tile",
      h("span.kind", view),
      h("a.cover", { href, "data-key": `pin ${id}` }, name(title)),
      note && h("span.muted", note),
      h("button.quiet.unpin", { onclick: () => unpin(id), "aria-label": `Unpin ${title}` }, "×"),
    );
  return h("div.tiles", pins.map(card));
}
