// One page of a feed: items, or groups of them.

import { h, svg } from "lib/dom.js";
import { number, some, text } from "lib/format.js";
import { isObject, own } from "lib/json.js";
import { badge, empty, fields, moment, name, notice, pager, toast } from "lib/parts.js";
import { link } from "lib/route.js";

const HEART = "M12 20.5 4.6 13a4.9 4.9 0 0 1 7-6.9l.4.4.4-.4a4.9 4.9 0 0 1 7 6.9Z";
const MISSING_NAMED = 5;

/** Returns a function that draws each new page. `act(target, body, query)` makes a change. */
export function feedPage({ feed, cursor, only, viewer, reactions: kind }, act) {
  let known, seen; // The time of each row on the last page drawn, and on this one.

  function reaction(item, key) {
    const { count, mine } = own(item.reactions, kind) ?? {};
    if (count === undefined) return null;
    const onclick = () => {
      if (viewer) return act(`/v1/reactions${mine ? "/remove" : ""}`, [{ item: item.id, user: viewer, kind }]);
      toast("plain", "Name a viewer to react as.");
      document.querySelector("[name=viewer]").focus();
    };
    const attributes = { onclick, "aria-pressed": `${Boolean(mine)}`, "aria-label": `${kind}: ${count}`, "data-key": `react ${key}` };
    const icon = svg("svg", { viewBox: "0 0 24 24", width: 16, height: 16 }, svg("path", { d: HEART }));
    return h("button.reaction", attributes, kind === "like" ? icon : name(kind), number(count));
  }

  function itemRow(item) {
    const key = JSON.stringify([item.feed, item.id]);
    const { actor, verb, object, ...rest } = isObject(item.data) ? item.data : {};
    const told = actor !== undefined && verb !== undefined;
    const source = h("a", { href: link("feeds", { feed: item.feed, viewer }), "data-key": `source ${key}` }, name(item.feed));
    return row(key, item.time, told ? actor : item.feed, [
      told ? sentence(strong(actor), [verb, object]) : h("p", strong(item.id)),
      fields(told ? rest : item.data),
      details(moment(item.time), source, told && name(item.id), item.score !== undefined && `score ${number(item.score)}`),
    ], reaction(item, key));
  }

  function groupRow(group) {
    const [first] = group.items;
    const alone = Object.values(group.key).every((value) => value === null);
    const markRead = () => act("/v1/notifications/groups/read", [group.mark], { feed });
    const body = [
      alone ? [h("p", strong(first.id)), fields(first.data)] : sentence(actors(group), Object.values(group.key)),
      details(
        moment(group.time),
        `${group.partial ? "at least " : ""}${some(group.count, "item")}`,
        group.seen === false && badge("accent", "new"),
      ),
    ];
    const action =
      group.read === undefined
        ? reaction(first, group.id)
        : !group.read && h("button", { onclick: markRead, "data-key": `read ${group.id}` }, "Mark read");
    const element = row(group.id, group.time, group.actors[0] ?? first.feed, body, action);
    element.classList.toggle("unread", group.read === false);
    return element;
  }

  function row(key, time, who, body, action) {
    const fresh = known && known.get(key) !== time;
    seen.set(key, time);
    return h("li", { class: fresh && "fresh" }, avatar(text(who)), h("div.body", body), action);
  }

  function counts({ unseen, unread, more, more_unread }) {
    const count = (value, more, label) => h("span", h("strong", `${number(value)}${more && value ? "+" : ""}`), ` ${label}`);
    const mark = (label, target) =>
      h("button", { onclick: () => act(target, undefined, { feed }), "data-key": label }, label);
    return h(
      "div.counts",
      count(unseen, more, "unseen"),
      count(unread, more_unread, "unread"),
      h("div.aside", mark("Mark all seen", "/v1/notifications/seen"), mark("Mark all read", "/v1/notifications/read")),
    );
  }

  return (page) => {
    seen = new Map();
    const rows = page.groups?.map(groupRow) ?? page.items.map(itemRow);
    known = seen;
    const nothing = only ? `Nothing is ${only}.` : cursor || page.next ? "There is nothing on this page." : "This feed is empty.";
    return [
      page.missing.length > 0 && incomplete(page.missing),
      page.counts && counts(page.counts),
      rows.length > 0 && h("ol.card.feed", rows),
      !rows.length && !page.missing.length && empty(nothing, !cursor && "New items appear here as they are written."),
      pager(cursor, page.next),
    ];
  };
}

const strong = (value) => h("strong", name(text(value)));

const details = (...parts) => h("div.details", parts.filter(Boolean).map((part) => h("span", part)));

/** A subject, then a verb and what it was done to. */
function sentence(subject, [verb, ...objects]) {
  const given = (part) => part !== undefined && part !== null;
  return h("p", subject, given(verb) && [" ", name(text(verb))], objects.filter(given).map((object) => [" ", strong(object)]));
}

function actors({ actors, actor_count: count }) {
  const named = actors.slice(0, 2).map(strong);
  const others = count - named.length;
  if (others > 0) named.push(some(others, "other"));
  return named.map((part, index) => [index > 0 && (index === named.length - 1 ? " and " : ", "), part]);
}

function avatar(who) {
  const letters = [...who.replace(/^\w+:(?=.)/, "")];
  const hue = letters.reduce((sum, letter) => (sum * 31 + letter.codePointAt(0)) % 359, 0);
  const element = h("span.avatar", { "aria-hidden": "true" }, letters[0]?.toUpperCase());
  element.style.setProperty("--hue", hue);
  return element;
}

function incomplete(missing) {
  const names = missing.slice(0, MISSING_NAMED).map((feed, index) => [index > 0 && ", ", name(feed)]);
  const rest = missing.length > MISSING_NAMED ? " and more." : ".";
  return notice("bad", h("span", `This page lacks the items of ${some(missing.length, "feed")} that could not be read: `, names, rest));
}
