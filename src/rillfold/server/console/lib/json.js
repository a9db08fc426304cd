// JSON in which integers past 2^53 stay exact, as BigInt.

export function parse(text) {
  return JSON.parse(text, (_, value, context) => {
    const big = typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER;
    return big && /^-?\d+$/.test(context.source) ? BigInt(context.source) : value;
  });
}

export function stringify(value, indent) {
  const exact = (_, part) => (typeof part === "bigint" ? JSON.rawJSON(`${part}`) : part);
  return JSON.stringify(value, exact, indent);
}

export const isObject = (value) => typeof value === "object" && !!value && !Array.isArray(value);

/** `object[name]`, but never what every object inherits: a name may be "constructor". */
export const own = (object, name) => (Object.hasOwn(object ?? {}, name) ? object[name] : undefined);
