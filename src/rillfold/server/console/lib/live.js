// Server-sent events, read with `fetch` because an `EventSource` cannot send the key.

import { Failure, send } from "lib/api.js";
import { sleep, untilVisible } from "lib/time.js";

const SILENCE_MS = 15_000; // The server sends a comment every 5 s.
const RECONNECT_MS = 1000;

/**
 * Until `signal` aborts, calls `onChange` when events arrive and when some may have been missed,
 * and `onState` with whether it is connected.
 */
export async function watch(target, query, signal, { onChange, onState }) {
  while (!signal.aborted) {
    // A browser allows a site only six connections, so a hidden tab gives its own up.
    const connection = new AbortController();
    const hangUp = () => connection.abort();
    document.addEventListener("visibilitychange", hangUp, { signal: connection.signal });
    let silence = setTimeout(hangUp, SILENCE_MS);
    try {
      const either = AbortSignal.any([signal, connection.signal]);
      const response = await send("GET", target, { query, signal: either });
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      onState(true);
      onChange();
      let begun = "";
      for (let chunk; !(chunk = await reader.read().catch(() => ({ done: true }))).done; ) {
        clearTimeout(silence);
        silence = setTimeout(hangUp, SILENCE_MS);
        const frames = (begun + chunk.value).split("\n\n");
        begun = frames.pop();
        if (frames.some((frame) => frame.startsWith("event:"))) onChange();
      }
    } catch (error) {
      if (!(error instanceof Failure)) throw error;
    } finally {
      clearTimeout(silence);
      hangUp();
    }
    if (signal.aborted) return;
    onState(false);
    await sleep(RECONNECT_MS, signal);
    await untilVisible(signal);
  }
}
