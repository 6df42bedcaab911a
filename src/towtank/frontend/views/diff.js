// Two texts, or two traces, and how they differ.

import { h } from "../base/dom.js";
import { asText, clip } from "../base/values.js";
import { count, t } from "../base/words.js";
import { fold, some } from "../controls/content.js";
import { badge } from "../controls/marks.js";
import { kindIcon, stepSummary, toolResult } from "./step_text.js";

/** @type {Record<string, string>} */
const TONES = { "-": "fail", "+": "pass" };

/** @param {DiffLine[]} lines */
export function diffView(lines) {
  return some(lines, 30, (shown) => h("pre.diff", shown.map(diffLine)));
}

/** @param {DiffLine} line */
function diffLine({ sign, text, marks }) {
  const characters = [...text];
  const cuts = [0, ...marks.flat(), Infinity];
  const pieces = cuts
    .slice(1)
    .map((stop, at) => h(at % 2 ? "mark" : "span", characters.slice(cuts[at], stop).join("")));
  return h(`div.${TONES[sign] ?? ""}`, `${sign} `, pieces);
}

/** @typedef {{title: Child, steps: Step[]}} Way */

/**
 * What a step did, without the ids that differ from one run to the next.
 * @param {Step | undefined} step
 */
function gist(step) {
  if (!step) return "";
  const calls = step.output?.tool_calls?.map?.((/** @type {Json} */ call) => [call?.name, call?.args]);
  return asText([step.kind, stepSummary(step), step.error ?? null, step.kind === "model" ? calls : step.output]);
}

/**
 * The steps that both ways share are folded away, and the rest lie side by side.
 * @param {Way} left
 * @param {Way} right
 */
export function sideBySide(left, right) {
  let shared = 0;
  while (left.steps[shared] && gist(left.steps[shared]) === gist(right.steps[shared])) shared += 1;
  /** @type {(way: Way, other: Way) => HTMLElement} */
  const side = ({ title, steps }, other) => {
    const own = steps.slice(shared).map((step, at) => stepLine(step, gist(step) !== gist(other.steps[shared + at])));
    return h("div.way", h("h4", title), own.length ? own : h("p.note", t("no further step")));
  };
  const common = () => left.steps.slice(0, shared).map((step) => stepLine(step, false));
  return h(
    "div.ways",
    shared > 0 && fold(t("{0} in common", count(shared, "step")), common),
    h("div.sides", side(left, right), side(right, left)),
  );
}

/**
 * @param {Step} step
 * @param {boolean} differs
 */
function stepLine(step, differs) {
  const result = toolResult(step);
  const content = h(
    "span.text",
    step.served_by === "fault" && badge(t("fault"), "unknown"),
    clip(stepSummary(step), 600),
    result && h(`span.result.${step.error ? "broken" : ""}`, clip(result, 300)),
  );
  return h(`div.event.${differs ? "accent" : ""}`, { "data-kind": step.kind }, kindIcon(step), content);
}
