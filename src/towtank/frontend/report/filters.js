// Which trials the address asks for, and the controls that change it.

import { h } from "../base/dom.js";
import { number } from "../base/format.js";
import { route } from "../base/route.js";
import { folded } from "../base/values.js";
import { count, t, term } from "../base/words.js";
import { select } from "../controls/fields.js";
import { SEVERITY } from "../views/failure.js";
import { gateName } from "./gates.js";
import { filterLink, hasRepeats, subjectName } from "./links.js";
import { run, typicalRow } from "./store.js";

/** @import { Place } from "../base/route.js" */
/** @typedef {string | string[] | undefined} Values */

/**
 * By its name in the address, what each filter reads of a row.
 * @type {Record<string, (row: Row) => Values>}
 */
const FACETS = {
  in: (row) => row.info.suite,
  gate: (row) => gatesByCase().get(row.case),
  tag: (row) => row.info.tags,
  variant: (row) => row.info.variant,
  tool: (row) => row.tools,
  check: (row) => row.checks,
  stage: (row) => row.failure?.stage,
  kind: (row) => row.failure?.kind,
  subject: (row) => row.subject,
  misrouted: (row) => row.misrouted,
};

/** @type {Record<string, (a: Row, b: Row) => number>} */
const ORDERS = {
  written: () => 0,
  slowest: (a, b) => (b.seconds ?? 0) - (a.seconds ?? 0),
  tokens: (a, b) => (b.tokens ?? 0) - (a.tokens ?? 0),
};

/** @type {Map<number, string[]> | undefined} */
let gateNumbers;
/** @type {Map<string, string[]>} */
const facetValues = new Map();

function gatesByCase() {
  if (gateNumbers) return gateNumbers;
  gateNumbers = new Map();
  for (const [at, gate] of run.gates.entries()) {
    for (const position of gate.members)
      gateNumbers.set(position, [...(gateNumbers.get(position) ?? []), String(at + 1)]);
  }
  return gateNumbers;
}

export const isPerCase = () => route().per === "case";

/** @param {Row} row */
export const statusOf = (row) => (isPerCase() ? row.info.status : row.status);

/** @type {(a: Row, b: Row) => number} */
function worstFirst(a, b) {
  const worse = SEVERITY[statusOf(a)] - SEVERITY[statusOf(b)];
  return worse || (statusOf(a) === "pass" ? 0 : b.info.weight - a.info.weight);
}

/** @type {(row: Row, status: string) => boolean} */
function hasStatus(row, status) {
  if (status === "flaky") return row.info.flaky;
  return status === "soft" ? Boolean(row.soft) : statusOf(row) === status;
}

/** @type {(values: Values, wanted: string) => boolean} */
const has = (values, wanted) => (Array.isArray(values) ? values.includes(wanted) : values === wanted);

/**
 * One row for each case.
 * @param {Row[]} rows
 */
function perCase(rows) {
  /** @type {Map<ReportCase, Row>} */
  const chosen = new Map();
  for (const row of rows) {
    if (!chosen.has(row.info) || row === typicalRow(row.info)) chosen.set(row.info, row);
  }
  return [...chosen.values()];
}

/** `found` has those of any status, for the counts on the buttons. */
export function filteredRows() {
  const place = route();
  const words = folded(place.q ?? "")
    .split(/\s+/)
    .filter(Boolean);
  const active = Object.keys(FACETS).filter((name) => place[name]);
  const fits = (/** @type {Row} */ row) =>
    active.every((name) => has(FACETS[name](row), place[name])) && words.every((word) => row.words?.includes(word));
  const matching = run.rows.filter(fits);
  const found = isPerCase() ? perCase(matching) : matching;
  const shown = found.filter((row) => !place.status || hasStatus(row, place.status));
  shown.sort(Object.hasOwn(ORDERS, place.order) ? ORDERS[place.order] : worstFirst);
  return { found, shown, isFiltered: Boolean(active.length || words.length || place.status) };
}

/**
 * @param {ReturnType<typeof filteredRows>} rows
 * @param {(changes: Place) => void} onChange
 */
export function filterControls({ found, shown, isFiltered }, onChange) {
  /** @type {(name: string, label: string, options: string[][]) => HTMLElement} */
  const menu = (name, label, options) => {
    const attributes = { name, "aria-label": label, class: route()[name] ? "on" : null };
    return select(options, route()[name], (value) => onChange({ [name]: value }), attributes);
  };
  /** @type {(name: string, label: string, show?: (value: string) => string) => Child} */
  const facet = (name, label, show = String) => {
    const options = valuesOf(name).map((value) => [value, show(value)]);
    // A lone suite or gate has every case, so it would filter nothing.
    const isUseful = options.length > (name === "in" || name === "gate" ? 1 : 0);
    return isUseful && menu(name, label, [["", label], ...options]);
  };
  const menus = [
    facet("in", t("Suite")),
    facet("gate", t("Gate"), (position) => gateName(run.gates[Number(position) - 1])),
    facet("tag", t("Tag")),
    facet("variant", t("Variant")),
    facet("tool", t("Tool called")),
    facet("check", t("Failed check")),
    facet("stage", t("Stage"), term),
    facet("kind", t("Kind"), term),
    facet("subject", t("At fault"), subjectName),
    facet("misrouted", t("Misrouted")),
  ];
  const whole = isPerCase() ? count(run.cases.length, "case") : count(run.rows.length, "trial");
  const total = h("span.note.line", { role: "status" }, t("{0} of {1}", number(shown.length), whole));
  if (isFiltered) total.append(filterLink({ per: route().per }, t("Clear filters")));
  const units = [
    ["", t("Trials")],
    ["case", t("Cases")],
  ];
  const orders = [
    ["", t("Worst first")],
    ["written", t("As written")],
    ["slowest", t("Slowest")],
    ["tokens", t("Most tokens")],
  ];
  return [
    h("div.pills", statusPills(found, onChange)),
    h("div.menus", menus),
    h("div.total", total, hasRepeats() && menu("per", t("Rows"), units), menu("order", t("Order"), orders)),
  ];
}

/** @param {string} facet */
function valuesOf(facet) {
  const values = facetValues.get(facet) ?? [...new Set(run.rows.flatMap((row) => FACETS[facet](row) || []))].sort();
  facetValues.set(facet, values);
  return values;
}

/**
 * @param {Row[]} found
 * @param {(changes: Place) => void} onChange
 */
function statusPills(found, onChange) {
  return [...Object.keys(SEVERITY), "flaky", "soft"].map((status) => {
    const amount = found.filter((row) => hasStatus(row, status)).length;
    const isOn = route().status === status;
    const attributes = {
      name: status,
      "aria-pressed": isOn,
      onclick: () => onChange({ status: isOn ? null : status }),
    };
    return (amount > 0 || isOn) && h(`button.pill.${status}`, attributes, t(status), " ", h("b", number(amount)));
  });
}
