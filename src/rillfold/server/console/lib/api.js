// Calling the server that this page came from.

import { parse, stringify } from "lib/json.js";
import { queryString } from "lib/route.js";

const TIMEOUT_MS = 30_000;

/** The key lasts as long as the tab does, and travels only in a header. */
export const key = {
  get: () => sessionStorage.getItem("key"),
  set: (value) => sessionStorage.setItem("key", value),
  forget: () => sessionStorage.removeItem("key"),
};

export class Failure extends Error {
  /** `status` is 0 if there was no answer. */
  constructor(status, code, message) {
    super(message);
    Object.assign(this, { status, code });
  }

  get mayPass() {
    return this.status === 0 || this.status >= 500;
  }
}

/** A template tag that escapes what goes into a path. */
export const path = (parts, ...names) => String.raw(parts, ...names.map(encodeURIComponent));

export const get = (target, query, signal) => call("GET", target, { query, signal });

export function write(method, target, body, query) {
  const once = crypto.getRandomValues(new Uint32Array(4)).join("-");
  return call(method, target, { body, query, headers: { "Idempotency-Key": once } });
}

export async function call(method, target, { signal, ...options }) {
  const signals = [AbortSignal.timeout(TIMEOUT_MS), signal].filter(Boolean);
  const response = await send(method, target, { ...options, signal: AbortSignal.any(signals) });
  return parse(await response.text().catch(unanswered));
}

/** Resolves once a successful reply's headers have come. `json` is a body that is already text. */
export async function send(method, target, options) {
  const { query, body, json = stringify(body), headers, signal } = options;
  // The address is relative, so that the console also works under a proxy's path.
  const response = await fetch(`.${target}${queryString(query)}`, {
    method,
    signal,
    cache: "no-store",
    headers: {
      ...(key.get() && { Authorization: `Bearer ${key.get()}` }),
      ...(json !== undefined && { "Content-Type": "application/json" }),
      ...headers,
    },
    body: json,
  }).catch(unanswered);
  if (response.ok) return response;
  if (response.status === 401) dispatchEvent(new Event("locked"));
  const { error } = await response.json().catch(() => ({}));
  const message = error?.message ?? `The server, or a proxy, answered ${response.status}.`;
  throw new Failure(response.status, error?.code, message);
}

function unanswered(error) {
  const why = error.name === "TimeoutError" ? "did not answer in time" : "cannot be reached";
  throw new Failure(0, "unreachable", `The server ${why}.`);
}
