// Building and replacing elements. Strings become text nodes: nothing is ever parsed as HTML.

const SVG = "http://www.w3.org/2000/svg";

/** `h("a.quiet", { href }, "text")`. The attributes are optional, and `onclick` adds a listener. */
export function h(tag, ...rest) {
  const [name, ...classes] = tag.split(".");
  return build(document.createElement(name), classes, rest);
}

export function svg(tag, ...rest) {
  const [name, ...classes] = tag.split(".");
  return build(document.createElementNS(SVG, name), classes, rest);
}

function build(element, classes, rest) {
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (isShown(value)) element.setAttribute(name, value === true ? "" : value);
  }
  if (classes.length) element.classList.add(...classes);
  element.append(...nodes(rest));
  return element;
}

const isShown = (value) => value !== null && value !== undefined && value !== false;
const nodes = (children) => children.flat(Infinity).filter(isShown);

/**
 * Replaces an element's children. Where an old one and a new one have the same `data-key`, the new
 * one takes over its focus, its scroll position and whether it is open.
 */
export function swap(parent, ...children) {
  const before = new Map(
    keyed(parent).map((old) => [old.dataset.key, [old.open, old.scrollTop, old.scrollLeft]]),
  );
  const focused = parent.contains(document.activeElement) && document.activeElement.dataset.key;
  parent.replaceChildren(...nodes(children));
  for (const element of keyed(parent)) {
    const [open, top, left] = before.get(element.dataset.key) ?? [];
    if (open !== undefined) element.open = open;
    if (top || left) element.scrollTo(left, top);
    if (element.dataset.key === focused) element.focus({ preventScroll: true });
  }
  return parent;
}

const keyed = (parent) => [...parent.querySelectorAll("[data-key]")];
