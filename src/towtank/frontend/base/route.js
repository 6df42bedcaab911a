// What is shown lives in the address, as in #trials?status=fail&case=refund&step=4, so any view can be linked.

/** @typedef {Record<string, string | number | boolean | null | undefined>} Place Its empty values are left out. */

// An address cannot hold half of a surrogate pair, which a name may.
/** @type {(value: string) => string} */
const spelled = (value) => value.replace(/\p{Cs}/gu, (half) => `\ufffd${half.charCodeAt(0).toString(16)}`);
/** @type {(value: string) => string} */
const unspelled = (value) =>
  value.replace(/\ufffd(d[89a-f][\da-f]{2})/g, (_, code) => String.fromCharCode(Number.parseInt(code, 16)));

let current = read(location.hash);

/**
 * @param {string} hash
 * @returns {Record<string, string>}
 */
function read(hash) {
  const [view, query] = hash.slice(1).split(/\?(.*)/s);
  const pairs = [...new URLSearchParams(query)].map(([name, value]) => [name, unspelled(value)]);
  return { ...Object.fromEntries(pairs), view };
}

export const route = () => current;

/** @param {Place} place */
export function address({ view = "", ...rest }) {
  const pairs = Object.entries(rest).flatMap(([name, value]) => (value ? [[name, spelled(String(value))]] : []));
  return pairs.length ? `#${view}?${new URLSearchParams(pairs)}` : `#${view}`;
}

/**
 * @param {"pushState" | "replaceState"} method
 * @param {Place} changes
 */
function change(method, changes) {
  const hash = address({ ...current, ...changes });
  current = read(hash);
  try {
    history[method](null, "", hash);
  } catch {
    // A sandboxed frame has no history to change.
  }
}

/**
 * Changes the address so that Back undoes it. Nothing is drawn.
 * @param {Place} changes
 */
export const pushRoute = (changes) => change("pushState", changes);

/**
 * Changes the address in place, as typing and stepping do. Nothing is drawn.
 * @param {Place} changes
 */
export const amendRoute = (changes) => change("replaceState", changes);

/**
 * Goes there as a link would.
 * @param {Place} place
 */
export function navigate(place) {
  location.hash = address(place);
}

/**
 * Draws when a link, Back or Forward changes the address.
 * @param {() => void} draw
 */
export function onRoute(draw) {
  current = read(location.hash);
  addEventListener("hashchange", () => {
    const before = address(current);
    current = read(location.hash);
    if (address(current) !== before) draw();
  });
}
