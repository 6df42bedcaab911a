// What changed since a baseline, case by case and prompt by prompt.

import { h } from "../base/dom.js";
import { dotted, duration, money, number, percent } from "../base/format.js";
import { clip, firstLine } from "../base/values.js";
import { count, say, t } from "../base/words.js";
import { block, card, fold, some } from "../controls/content.js";
import { badge, figure, mark } from "../controls/marks.js";
import { diffView } from "./diff.js";

/**
 * @typedef {object} Links
 * @property {(id: string, suite?: string, place?: {trial: number, step: number, label: string}) => Child} [caseLink]
 * @property {(kind: string, name: string) => Child} [groupLink] To the cases of a tag or a tool.
 */

/** @type {Record<Comparison["verdict"], Status>} */
const STATUS_OF_COMPARISON = { passed: "pass", failed: "fail", undecided: "unknown" };

/** @type {NonNullable<Links["caseLink"]>} */
const unlinked = (id, _, place) => place?.label ?? id;

/** @param {number} value */
function signed(value) {
  if (!value) return "0";
  return `${value < 0 ? "−" : "+"}${Math.abs(value).toFixed(1)}`;
}

/**
 * @param {Comparison} comparison
 * @param {Links} links
 */
export function comparisonView(comparison, { caseLink = unlinked, groupLink = (_, name) => name } = {}) {
  const mayBeChance = comparison.suspects.some((each) => each.verdict !== "regressed");
  const lost = mayBeChance ? t("Passed only before") : t("Regressed");
  /** @type {(change: string) => Json[]} */
  const changed = (change) => comparison.cases.filter((each) => each.change === change);
  /** @type {(label: string, cases: Json[], link?: Links["caseLink"]) => Child} */
  const named = (label, cases, link = caseLink) => {
    const chips = (/** @type {Json[]} */ shown) =>
      h(
        "p.line",
        shown.map(({ id, suite }) => badge(link(id, suite))),
      );
    return cases.length > 0 && fold(`${label} (${cases.length})`, () => some(cases, 60, chips));
  };
  const byId = (/** @type {string[]} */ ids) => ids.map((id) => ({ id }));
  const regressed = changed("regressed");
  const items = (/** @type {Json[]} */ shown) =>
    h(
      "ul.verdicts",
      shown.map((each) => regressedItem(each, caseLink)),
    );
  return card(
    {
      name: "comparison",
      title: t("Against the baseline"),
      note: dotted(comparison.a.id, t("{0} paired", count(comparison.paired, "case"))),
    },
    h("p.line.outcome", mark(STATUS_OF_COMPARISON[comparison.verdict]), h("b", comparison.reason)),
    h("div.figures", changeFigures(comparison, lost), Object.entries(comparison.measures).map(measureFigure)),
    comparison.concentrations.slice(0, 5).map((each) => concentration(each, groupLink)),
    some(comparison.prompt_changes, 3, (changes) => changes.map((each) => promptChange(each, true))),
    regressed.length > 0 && fold(`${lost} (${regressed.length})`, () => some(regressed, 3, items), true),
    named(t("Fixed"), changed("fixed")),
    named(t("Shifted"), changed("shifted")),
    named(t("Unfinished"), byId(comparison.unfinished)),
    named(t("Only in this run"), byId(comparison.added)),
    named(t("Only in the baseline"), byId(comparison.removed), unlinked),
    named(t("Skipped, and not compared"), byId(comparison.skipped), unlinked),
    named(t("Known failures"), byId(comparison.known_failures)),
  );
}

/**
 * @param {Comparison} comparison
 * @param {string} lost
 */
function changeFigures({ a, b, p_value: p, regressed, fixed, significant, test }, lost) {
  /** @type {Record<string, string>} */
  const tests = {
    mcnemar: t("exact McNemar"),
    permutation: t("paired permutation"),
    permutation_approximate: t("paired permutation, approximate"),
  };
  /** @type {(label: string, before: number, after: number) => HTMLElement} */
  const rate = (label, before, after) => {
    const tone = ["worse", "", "better"][Math.sign(after - before) + 1];
    return figure(
      label,
      h(`span.${tone}`, t("{0} pt", signed(100 * (after - before)))),
      `${percent(before)} → ${percent(after)}`,
    );
  };
  const chance = p < 0.0001 ? "p < 0.0001" : `p = ${Number(p.toPrecision(2))}`;
  return [
    rate(t("Pass rate"), a.pass_rate, b.pass_rate),
    // With repeats the test is over trials, which can get worse while every case still passes.
    test !== "mcnemar" && rate(t("Trials that pass"), a.trial_pass_rate, b.trial_pass_rate),
    figure(lost, number(regressed.length), t("{0} fixed", fixed.length)),
    figure(tests[test], chance, significant ? t("significant") : t("not significant")),
  ];
}

/** @param {[string, Json]} entry */
function measureFigure([name, { a, b, change }]) {
  const whole = (/** @type {number} */ tokens) => number(Math.round(tokens));
  /** @type {Record<string, [string, (value: number) => string]>} */
  const measures = {
    seconds: [t("Time"), duration],
    input_tokens: [t("Tokens in"), whole],
    output_tokens: [t("Tokens out"), whole],
    cost: [t("Cost"), money],
  };
  const [label, show] = measures[name];
  return figure(label, change == null ? "–" : `${signed(100 * change)}%`, `${show(a)} → ${show(b)}`);
}

/**
 * @param {Json} found
 * @param {NonNullable<Links["groupLink"]>} groupLink
 */
function concentration({ kind, name, direction, changed, size, changed_elsewhere, size_elsewhere }, groupLink) {
  const counts = t(
    "{0} of its {1} cases, against {2} of the other {3}",
    changed,
    size,
    changed_elsewhere,
    size_elsewhere,
  );
  const change = direction === "worse" ? badge(t("worse"), "fail") : badge(t("better"), "pass");
  return h("p.line", change, kind === "tag" ? t("tag") : t("tool"), groupLink(kind, name), h("span.note", counts));
}

/**
 * @param {Json} changed
 * @param {NonNullable<Links["caseLink"]>} caseLink
 */
function regressedItem(changed, caseLink) {
  const reason = t("Failed check: {0}", clip(firstLine(say(changed.b.reason)), 160));
  const head = h("div.line", h("b", caseLink(changed.id, changed.suite)), h("span.note", reason));
  return h("li", mark(changed.b.status), h("div.verdict-body", head, partings(changed, caseLink)));
}

/**
 * The first step at which a case's two traces differ, and the first tool call.
 * @param {Json} changed One of a comparison's cases.
 * @param {NonNullable<Links["caseLink"]>} caseLink
 */
export function partings({ id, suite, parting }, caseLink = unlinked) {
  if (!parting) return h("p.note", t("The steps are alike in both runs."));
  /** @type {(label: string, found: Json, link: NonNullable<Links["caseLink"]>) => HTMLElement} */
  const side = (label, found, link) => {
    const place = found && [
      " · ",
      link(id, suite, { trial: found.trial, step: found.step, label: t("step {0}", found.step) }),
    ];
    return h("div", h("span.note", label, place), block(found?.text ?? t("no further step")));
  };
  const sides = (/** @type {Json} */ { a, b }) =>
    h("div.sides", side(t("Baseline"), a, unlinked), side(t("This run"), b, caseLink));
  return [parting, parting.calls].filter(Boolean).map(sides);
}

/**
 * @param {Json} change
 * @param {boolean} open
 */
export function promptChange({ part, name, lines, cases }, open) {
  /** @type {Record<string, string>} */
  const parts = {
    system: t("System prompt"),
    model: t("Model"),
    tool: t("Tool {0}", name),
    schema: t("Parameters of tool {0}", name),
    parameter: t("Parameter {0}", name),
  };
  return fold(dotted(t("Changed: {0}", parts[part]), count(cases.length, "case")), () => diffView(lines), open);
}
