// The addresses of the report's trials and lists.

import { h } from "../base/dom.js";
import { address, route } from "../base/route.js";
import { t } from "../base/words.js";
import { casesNamed, findCase, run, typicalRow } from "./store.js";

/** @import { Place } from "../base/route.js" */

export const NO_TRIAL = { case: null, suite: null, trial: null, attempt: null, step: null };

/** @type {(place: Place) => string} */
export const trialsAddress = (place) => address({ view: "trials", ...place });

/** @type {(filters: Place, ...content: Child[]) => HTMLElement} */
export const filterLink = (filters, ...content) => h("a", { href: trialsAddress(filters) }, content);

export const hasRepeats = () => run.rows.length > run.cases.length;

/**
 * For a figure that counts cases, so that the list has as many rows as the figure says.
 * @type {(filters: Place, ...content: Child[]) => HTMLElement}
 */
export const casesLink = (filters, ...content) => filterLink({ ...filters, per: hasRepeats() && "case" }, content);

/** @param {Row} row */
export function placeOf({ info: { id, suite, rows }, number }) {
  return { ...NO_TRIAL, case: id, suite: casesNamed(id).length > 1 && suite, trial: rows.length > 1 && number };
}

export function routedRow() {
  const info = findCase(route().case, route().suite);
  if (!info) return undefined;
  const failed = info.status === "pass" ? info.rows.find((row) => row.status !== "pass") : undefined;
  return info.rows.find((row) => row.number === Number(route().trial)) ?? failed ?? typicalRow(info);
}

/**
 * An id that this run lacks stays plain text.
 * @param {string} id
 * @param {string} [suite]
 * @param {{trial?: number, step?: number, label?: string}} place
 */
export function caseLink(id, suite, { label = id, trial, step } = {}) {
  const info = findCase(id, suite);
  if (!info) return label;
  // Without its suite, an id that several suites have leads to all of them.
  if (!suite && casesNamed(id).length > 1) return filterLink({ q: id }, label);
  return filterLink({ ...placeOf(info.rows[0]), trial, step }, label);
}

/** @param {string} subject */
export function subjectName(subject) {
  const name = subject.slice(subject.indexOf(":") + 1);
  return name || (subject === "test:" ? t("the test") : t("the agent"));
}
