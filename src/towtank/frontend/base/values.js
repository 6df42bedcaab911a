// Plain values: text, lists and JSON.

/** @type {(value: Json) => boolean} */
export const isRecord = (value) => value !== null && typeof value === "object" && !Array.isArray(value);

/** @type {(value: Json) => Json[]} */
export const listOf = (value) => (Array.isArray(value) ? value : []);

/** @type {(value: Json, indent?: number) => string} */
export const asText = (value, indent) =>
  typeof value === "string" ? value : (JSON.stringify(value, null, indent) ?? "");

/** @type {(text: string) => string} */
export const firstLine = (text) => text.split("\n", 1)[0];

/**
 * For a search, in which case and width do not count.
 * @param {string} text
 */
export const folded = (text) => text.normalize("NFKC").toLowerCase();

/**
 * Never cuts a character in two.
 * @param {string} text
 * @param {number} most
 */
export function clip(text, most) {
  if (text.length <= most) return text;
  return `${[...text.slice(0, most + 1)].slice(0, -1).join("")}…`;
}

/** @type {<T>(items: T[], of: (item: T) => number) => number} */
export const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);

/** @type {<T>(items: T[], of: (item: T) => number) => number} */
export const largest = (items, of) => items.reduce((most, item) => Math.max(most, of(item)), 0);

/**
 * As `JSON.parse`, but an order number beyond 2^53 keeps its digits.
 * @param {string} text
 * @returns {Json}
 */
export function parseJson(text) {
  /** @type {(key: string, value: Json, context?: {source: string}) => Json} */
  const keepDigits = (_, value, context) => {
    const isRounded = Number.isInteger(value) && !Number.isSafeInteger(value);
    return isRounded && context && "rawJSON" in JSON ? JSON.rawJSON(context.source) : value;
  };
  // The digits of a fraction do not count, or every duration would take the slow way.
  return /[^.\d]\d{16}|^\d{16}/.test(text) ? JSON.parse(text, keepDigits) : JSON.parse(text);
}

/**
 * The inverse of `store.records.pack`, in place.
 * @param {{steps: Json[], pool?: Json[]}} trace
 */
export function unpool({ steps, pool = [] }) {
  /** @type {Json[][]} */
  const lists = [];
  /** @type {(piece: number | number[]) => Json[]} */
  const expand = (piece) => (Array.isArray(piece) ? lists[piece[0]].slice(piece[1], piece[2]) : [pool[piece]]);
  for (const step of steps) {
    for (const [side, key] of step.pooled ?? []) {
      step[side][key] = step[side][key].flatMap(expand);
      lists.push(step[side][key]);
    }
    step.pooled = undefined;
  }
}
