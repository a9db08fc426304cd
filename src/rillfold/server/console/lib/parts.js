// The pieces that views are made of.

import { h } from "lib/dom.js";
import { ago, text, when } from "lib/format.js";
import { isObject } from "lib/json.js";
import { changed } from "lib/route.js";

const TOAST_MS = 6000;

export const heading = (title, ...aside) => h("div.heading", h("h1", title), aside);

export const section = (title, ...children) => h("section", h("h2", title), children);

/** A tone is good, warn, bad or plain. */
export const badge = (tone, label) => h(`span.badge.${tone}`, label);

export const notice = (tone, ...children) =>
  h(`div.notice.${tone}`, { role: tone === "bad" ? "alert" : "note" }, children);

export const empty = (title, ...help) => h("div.empty", h("strong", title), h("div", help));

export const code = (source) => h("pre", { tabindex: 0 }, source);

/** Users' text, kept from reordering what is around it. */
export const name = (value) => h("bdi", value);

export const moment = (time) => h("time", { datetime: time, title: when(time) }, ago(time));

/** Keeps every `moment` on the page true. */
export function ageMoments() {
  for (const time of document.querySelectorAll("time")) time.textContent = ago(time.dateTime);
}

export const field = (label, control) => h("label.field", h("span", label), control);

export const input = (key, value, attributes) =>
  h("input", { name: key, "data-key": key, value, autocomplete: "off", autocapitalize: "off",
    spellcheck: "false", ...attributes });

/** Each option is [value, label], or one string for both. */
export function select(key, options, chosen, onChoose) {
  const option = ([value, label]) => h("option", { value, selected: value === chosen }, label);
  return h(
    "select",
    { "data-key": key, onchange: (event) => onChoose(event.target.value) },
    options.map((each) => option(Array.isArray(each) ? each : [each, each])),
  );
}

/** Links, each as [label, href, is current]. */
export function tabs(label, links) {
  const tab = ([title, href, current]) =>
    h("a", { href, "aria-current": current && "true", "data-key": `${label} ${title}` }, title);
  return h("nav.tabs", { "aria-label": label }, links.map(tab));
}

/** `onSubmit` gets the fields, by name. */
export function form(classes, onSubmit, ...children) {
  const onsubmit = (event) => {
    event.preventDefault();
    onSubmit(Object.fromEntries(new FormData(event.target)));
  };
  return h(`form.${classes}`, { onsubmit }, children);
}

/** A column is its title, or `numeric(title)`. */
export function table(label, columns, rows) {
  const style = (index) => ({ class: columns[index].numeric && "numeric" });
  const head = (column, index) => h("th", style(index), column.numeric ? column.title : column);
  const row = (cells) => h("tr", cells.map((cell, index) => h("td", style(index), cell)));
  return h(
    "div.card.scroll",
    { tabindex: 0, role: "group", "aria-label": label, "data-key": `table ${label}` },
    h("table", h("thead", h("tr", columns.map(head))), h("tbody", rows.map(row))),
  );
}

/** Links that turn the pages of the present view. */
export function pager(cursor, next) {
  const turn = (label, cursor) => h("a.button", { href: changed({ cursor }), "data-key": label }, label);
  return h("div.pager", cursor && turn("First page", null), next && turn("Next page", next));
}

export const numeric = (title) => ({ title, numeric: true });

/** Any JSON value on a line or two, with an object's fields named. */
export function fields(data) {
  if (!isObject(data)) return data !== null && h("div.fields", name(text(data)));
  const pair = ([key, value]) => h("span", h("bdi.muted", key), " ", name(text(value)));
  return h("div.fields", Object.entries(data).map(pair));
}

export function toast(tone, message) {
  const element = notice(tone, message);
  document.querySelector("#toasts").replaceChildren(element);
  setTimeout(() => element.remove(), TOAST_MS);
}

/** Runs a write, and tells the user if it failed. Resolves with whether it worked. */
export async function attempt(work) {
  try {
    await work();
    return true;
  } catch (error) {
    const unknown = error.mayPass && error.code !== "switched_off";
    const outcome = unknown ? "The change may or may not have been made." : "Nothing was changed.";
    toast("bad", `${error.message} ${outcome}`);
    return false;
  }
}
