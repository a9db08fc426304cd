// A part of a page that loads its own data, and is honest when it cannot.

import { Failure } from "lib/api.js";
import { h, swap } from "lib/dom.js";
import { clock } from "lib/format.js";
import { stringify } from "lib/json.js";
import { notice } from "lib/parts.js";
import { sleep, untilVisible } from "lib/time.js";

const FIRST_LOAD_MS = 400;
const RETRY_MS = 3000;
const REST_PER_WORK = 10; // So that an open tab never keeps a server busy with a costly query.

/**
 * An element that shows `draw(await load())`, again every `everyMs` and on `refresh()`.
 *
 * It resolves once that is shown, or with a placeholder if loading is slow. After a failure, what
 * was last read stays, under a notice that says how old it is.
 */
export async function region(signal, load, draw, everyMs = Infinity) {
  const trouble = h("div");
  const content = h("div.content", h("div.loading", { role: "status" }, "Loading…"));
  const element = h("div.region", trouble, content);
  let shown, readAt, failure, latest, tookMs;

  async function refresh() {
    const began = (latest = new Date());
    try {
      const data = await load();
      // Replacing what is being pressed or dragged would lose the click.
      while (content.matches(":active") && !signal.aborted) await sleep(50, signal);
      if (signal.aborted || began !== latest) return;
      const text = stringify(data);
      if (text !== shown) swap(content, draw(data));
      [shown, readAt, failure] = [text, began, undefined];
      swap(trouble);
    } catch (error) {
      if (signal.aborted || began !== latest) return;
      if (!(error instanceof Failure)) reportError(error);
      if (!error.mayPass) shown = readAt = undefined;
      if (!readAt) swap(content);
      if (error.message !== failure?.message) swap(trouble, explain(error, readAt, refresh));
      failure = error;
    }
    tookMs = new Date() - began;
    element.classList.toggle("stale", Boolean(failure));
  }

  async function keepFresh() {
    for (let waitedMs = 0; !signal.aborted; waitedMs += 500) {
      const dueMs = failure?.mayPass ? RETRY_MS : Math.max(everyMs, tookMs * REST_PER_WORK);
      if (waitedMs >= dueMs && !isSelecting(content)) {
        await untilVisible(signal);
        await refresh();
        waitedMs = 0;
      }
      await sleep(500, signal);
    }
  }

  const first = refresh();
  first.then(keepFresh);
  await Promise.race([first, sleep(FIRST_LOAD_MS)]);
  return Object.assign(element, { refresh, tookMs: () => tookMs ?? 0 });
}

export function explain(error, readAt, retry) {
  const title = readAt ? `Not updated since ${clock(readAt)}.` : "This could not be loaded.";
  const again = h("button", { onclick: retry, "data-key": "retry" }, "Try again");
  return notice("bad", h("span", h("strong", title), " ", error.message), error.mayPass && again);
}

function isSelecting(element) {
  const selection = getSelection();
  return !selection.isCollapsed && element.contains(selection.anchorNode);
}
