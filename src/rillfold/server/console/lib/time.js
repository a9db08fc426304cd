// Waiting.

/** Resolves after `ms`, or as soon as `signal` aborts. */
export function sleep(ms, signal) {
  return new Promise((resolve) => {
    const done = () => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", done);
      resolve();
    };
    const timer = setTimeout(done, ms);
    signal?.addEventListener("abort", done);
  });
}

/** A tab that nobody is looking at asks nothing of the server. */
export async function untilVisible(signal) {
  while (document.hidden && !signal.aborted) await sleep(250, signal);
}
