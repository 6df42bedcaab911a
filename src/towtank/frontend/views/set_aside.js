// The cases of a run that are skipped or known to fail, each with its author's reason.

import { h } from "../base/dom.js";
import { number } from "../base/format.js";
import { t } from "../base/words.js";
import { card, some } from "../controls/content.js";
import { badge } from "../controls/marks.js";

/**
 * @param {SetAside[]} cases
 * @param {(id: string, suite: string) => Child} [caseLink]
 */
export function setAsideCard(cases, caseLink = (id) => id) {
  const line = (/** @type {SetAside} */ { id, suite, outcome, reason, now_passes }) =>
    h("p.line", badge(outcome, now_passes ? "accent" : ""), h("b", caseLink(id, suite)), h("span.note", reason));
  const lines = some(cases, 10, (shown) => h("div.stack", shown.map(line)));
  const head = { name: "set-aside", title: t("Skipped cases and known failures"), note: number(cases.length) };
  return cases.length > 0 && card(head, lines);
}
