// Where requests were meant to go, and where they went.

import { h } from "../base/dom.js";
import { dotted, number, percent, share } from "../base/format.js";
import { sum } from "../base/values.js";
import { count, t } from "../base/words.js";
import { card, fold, table } from "../controls/content.js";
import { filterLink, trialsAddress } from "./links.js";
import { run } from "./store.js";

const MOST_ROUTES_DRAWN = 16;
const MOST_IN_A_COLUMN = 7;

/** @typedef {{expected: string, routed: Map<string, number>}} Line */

export function routingCard() {
  const { routing } = run.summary;
  if (!routing) return null;
  /** @type {Line[]} */
  const lines = Object.entries(routing.confusion).map(([expected, cells]) => ({
    expected,
    routed: new Map(Object.entries(cells)),
  }));
  const names = [
    ...new Set([...lines.map(({ expected }) => expected), ...lines.flatMap(({ routed }) => [...routed.keys()])]),
  ];
  const tops = Object.entries(routing.top_k_accuracy).filter(([k]) => Number(k) > 1);
  const note = dotted(
    t("accuracy {0}", percent(routing.accuracy)),
    ...tops.map(([k, part]) => `top-${k} ${percent(part)}`),
    count(routing.decisions, "decision"),
  );
  const head = { name: "routing", title: t("Routing"), note };
  const matrix = () => confusionMatrix(lines, names);
  // A large matrix is mostly empty, so its worst confusions come first.
  if (names.length > MOST_ROUTES_DRAWN) return card(head, worstConfusions(lines), fold(t("The whole matrix"), matrix));
  return card(names.length > MOST_IN_A_COLUMN ? { ...head, name: "routing.across" } : head, matrix());
}

/** @param {Line[]} lines */
function worstConfusions(lines) {
  const cells = lines.flatMap(({ expected, routed }) =>
    [...routed].map(([name, times]) => ({ expected, name, times })),
  );
  const misses = cells.filter(({ expected, name }) => name !== expected).sort((a, b) => b.times - a.times);
  const rows = misses.map(({ expected, name, times }) => [
    expected,
    name,
    filterLink({ misrouted: `${expected} → ${name}` }, number(times)),
  ]);
  return table([t("Expected"), t("Routed"), t("Times")], rows);
}

/**
 * @param {Line[]} lines
 * @param {string[]} names
 */
function confusionMatrix(lines, names) {
  /** @type {(line: Line, name: string) => HTMLElement} */
  const cell = ({ expected, routed }, name) => {
    const times = routed.get(name);
    if (!times) return h("span.nothing", { "aria-hidden": true }, "·");
    const strength = share(0.12 + (0.3 * times) / sum([...routed.values()], Number));
    const style = { background: `color-mix(in srgb, var(--tone) ${strength}, transparent)` };
    const title = `${expected} → ${name}`;
    if (name === expected) return h("span.heat.pass", { style, title }, number(times));
    return h("a.heat.fail", { style, title, href: trialsAddress({ misrouted: title }) }, number(times));
  };
  const rows = lines.map((line) => [line.expected, ...names.map((name) => cell(line, name))]);
  return table([t("Expected ↓ routed →"), ...names], rows, Infinity);
}
