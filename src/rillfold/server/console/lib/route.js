// A view's URL: `#/name?parameter=value`.

/** Takes an object, whose lists repeat their name, or URLSearchParams. Empty values are left out. */
export function queryString(query = {}) {
  const entries = query instanceof URLSearchParams ? [...query] : Object.entries(query);
  const pairs = entries.flatMap(([name, values]) =>
    [values].flat().flatMap((value) => ((value ?? "") === "" ? [] : [[name, value]])),
  );
  return pairs.length ? `?${new URLSearchParams(pairs)}`.replaceAll("%3A", ":") : "";
}

export const link = (view, parameters) => `#/${view}${queryString(parameters)}`;

export function read(hash = location.hash) {
  const [, view, query] = /^#?\/?([^?]*)(.*)$/s.exec(hash);
  return { view, parameters: new URLSearchParams(query) };
}

/** A link to the present view, with some of its parameters changed. */
export function changed(changes) {
  const { view, parameters } = read();
  for (const [name, values] of Object.entries(changes)) {
    parameters.delete(name);
    for (const value of [values].flat()) parameters.append(name, value ?? "");
  }
  return link(view, parameters);
}

export function go(hash) {
  location.hash = hash;
}

/** Draws the present view again. */
export const reload = () => dispatchEvent(new HashChangeEvent("hashchange"));
