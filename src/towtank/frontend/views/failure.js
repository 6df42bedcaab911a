// Verdicts: what was expected beside what happened.

import { h } from "../base/dom.js";
import { dotted, number } from "../base/format.js";
import { clip, firstLine } from "../base/values.js";
import { say, t } from "../base/words.js";
import { block, callout, fold, some } from "../controls/content.js";
import { badge, mark, meter } from "../controls/marks.js";
import { checkLabel } from "./names.js";
import { reasonView } from "./reason.js";

/** @typedef {{onStep?: (id: number) => void}} Around What a link to a step does. */

/** @type {Record<string, number>} */
export const SEVERITY = { fail: 0, error: 1, unknown: 2, pass: 3 };

/**
 * The worst first.
 * @param {Verdict[]} verdicts
 * @param {Around} around
 */
export function verdictList(verdicts, around = {}) {
  const sorted = verdicts.toSorted((a, b) => SEVERITY[a.status] - SEVERITY[b.status]);
  const item = (/** @type {Verdict} */ verdict) => h("li", mark(verdict.status), verdictView(verdict, around));
  return some(sorted, 5, (shown) => h("ul.verdicts", shown.map(item)));
}

/**
 * @param {Verdict} verdict
 * @param {Around} around
 */
function verdictView(verdict, { onStep } = {}) {
  const { step, data = {} } = verdict;
  const [first, ...rest] = (say(verdict.reason) || verdict.check).split("\n");
  const scores = verdict.check === "judge" ? judgeScores(data) : [];
  const found = scores.length ? scores : rest.length > 0 && reasonView(rest);
  const isSideBySide = verdict.expects && verdict.status === "fail" && found;
  const label = checkLabel(verdict.check);
  const head = h(
    "div.line",
    isSideBySide
      ? [label && h("b", label), h("code.note", verdict.check)]
      : h("span.text.wanted", verdict.status === "pass" ? clip(first, 1000) : headline(verdict)),
    verdict.soft && badge(t("soft")),
    data.doubtful && badge(t("doubtful"), "unknown"),
    step && onStep && h("button.link", { onclick: () => onStep(step) }, t("step {0}", step)),
    h(
      "span.note.source",
      dotted(data.judged && data.model, verdict.turn && t("turn {0}", verdict.turn), verdict.source),
    ),
  );
  return h(
    "div.verdict-body",
    head,
    isSideBySide ? expectedBesideActual(block(first, "div.text.wanted"), found) : found && h("div.found", found),
    data.raw && fold(t("The judge's raw reply"), () => block(data.raw)),
  );
}

/**
 * An expectation is marked as one, so that it does not read as if it had happened.
 * @param {Verdict} verdict
 */
function headline({ reason, expects, check }) {
  const first = clip(firstLine(say(reason)), 1000) || check;
  return expects ? t("Expected: {0}", first) : first;
}

/**
 * One line, for the step that the verdict is about.
 * @param {Verdict} verdict
 */
export const verdictNotice = (verdict) =>
  callout(verdict.soft ? "unknown" : verdict.status, clip(headline(verdict), 300));

/** @type {(expected: Child, actual: Child) => HTMLElement} */
const expectedBesideActual = (expected, actual) =>
  h(
    "div.versus",
    h("div.expected.pass", h("h4", t("Expected")), expected),
    h("div.actual.fail", h("h4", t("Actual")), actual),
  );

/** @param {Json} data */
function judgeScores({ dimensions = {}, scale, threshold }) {
  const entries = Object.entries(dimensions);
  return entries.map(([name, { score, reason }]) => {
    const bar = meter(score ?? 0, score >= threshold ? "pass" : "fail");
    const figure = h("b", score == null ? "?" : number(score * scale));
    return h("div.judged", h("span.line", bar, figure, entries.length > 1 && name), block(reason, "span.text"));
  });
}
