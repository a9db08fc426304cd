// Shows the view that the URL names. A view is `async (parameters, signal) => children`, and its
// signal aborts when the user leaves it.

import { Failure, key } from "lib/api.js";
import { h, swap } from "lib/dom.js";
import { ageMoments, empty, heading } from "lib/parts.js";
import { explain } from "lib/region.js";
import { link, read } from "lib/route.js";
import { sleep } from "lib/time.js";
import { feeds } from "views/feeds.js";
import { flags } from "views/flags.js";
import { health } from "views/health.js";
import { overview } from "views/overview.js";
import { records } from "views/records.js";
import { signIn } from "views/sign-in.js";
import { stats } from "views/stats.js";

const VIEWS = new Map([
  ["", ["Overview", overview]],
  ["feeds", ["Feeds", feeds]],
  ["stats", ["Stats", stats]],
  ["records", ["Records", records]],
  ["flags", ["Flags", flags]],
  ["health", ["Health", health]],
]);
const RETRY_MS = 3000;

const main = document.querySelector("main");
const navigation = document.querySelector("header nav");
const signOut = document.querySelector("#sign-out");
let visit = new AbortController();
let shownView, shownCursor;

async function show() {
  const { view, parameters } = read();
  const [title, draw] = VIEWS.get(view) ?? ["Not found", notFound];
  const signal = begin(title, view);
  let children;
  try {
    children = await draw(parameters, signal);
  } catch (error) {
    if (!(error instanceof Failure)) reportError(error);
    children = [heading(title), explain(error, undefined, show)];
    if (error.mayPass) sleep(RETRY_MS, signal).then(() => signal.aborted || show());
  }
  if (!signal.aborted) finish(view, children);
}

function lock() {
  const refused = Boolean(key.get());
  key.forget();
  if (shownView === "sign-in" && !refused && main.ariaBusy === "false") return;
  begin("Sign in");
  finish("sign-in", signIn(refused, show));
  main.querySelector("input").focus();
}

function begin(title, view) {
  visit.abort();
  visit = new AbortController();
  document.title = `${title} · Rillfold`;
  main.ariaBusy = "true";
  signOut.hidden = !key.get();
  const tab = ([name, [label]]) =>
    h("a", { href: link(name), "aria-current": name === view && "page", "data-key": label }, label);
  swap(navigation, [...VIEWS].map(tab));
  return visit.signal;
}

function finish(view, children) {
  swap(main, children);
  main.ariaBusy = "false";
  const cursor = read().parameters.get("cursor");
  if (view !== shownView || cursor !== shownCursor) scrollTo(0, 0);
  const lost = document.activeElement === document.body;
  if (shownView !== undefined && (lost || view !== shownView)) main.focus({ preventScroll: true });
  [shownView, shownCursor] = [view, cursor];
}

const notFound = () => empty("There is no such view.", h("a", { href: "#/" }, "Go to the overview"));

signOut.addEventListener("click", () => {
  key.forget();
  show();
});
addEventListener("locked", lock);
addEventListener("hashchange", show);
setInterval(ageMoments, 20_000);
show();
