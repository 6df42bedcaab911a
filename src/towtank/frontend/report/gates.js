// The gates, the missed ones first.

import { h } from "../base/dom.js";
import { dotted, duration, money, number, percent, percentRoundedUp } from "../base/format.js";
import { count, say, t } from "../base/words.js";
import { block, card, emptyState, fold, some } from "../controls/content.js";
import { mark } from "../controls/marks.js";
import { casesLink } from "./links.js";
import { run } from "./store.js";

/** @typedef {(value: number) => string} Show */

/** @type {Show} */
const inFull = (part) => `${Number((100 * part).toPrecision(12))}%`;

/**
 * How a condition is told in figures, if it can be.
 * @param {Json} condition
 * @returns {{label: string, sign: string, show: Show, showLimit?: Show} | undefined}
 */
function formOf({ key, limit }) {
  /** @type {Record<string, ReturnType<typeof formOf>>} */
  const forms = {
    pass_rate: { label: t("Pass rate"), sign: "≥", show: percent, showLimit: inFull },
    lower_bound: { label: t("Lower bound"), sign: "≥", show: percent, showLimit: inFull },
    tool_success: { label: t("Tool success"), sign: "≥", show: percent, showLimit: inFull },
    fallback_rate: { label: t("Fallback rate"), sign: "≤", show: percentRoundedUp, showLimit: inFull },
    unreviewed_low_scores: { label: t("Unreviewed low scores"), sign: "≤", show: number },
    latency: { label: t("Latency"), sign: "≤", show: duration },
    cost: { label: t("Cost"), sign: "≤", show: money },
    // Under `no_regression: significant` the value is a p-value, and no count of cases.
    no_regression: limit > 0 ? undefined : { label: t("Regressed"), sign: "≤", show: number },
  };
  return forms[key.split(".")[0]];
}

const hasSuites = () => new Set(run.gates.map((gate) => gate.suite)).size > 1;

/** @param {Json} gate */
export function gateName(gate) {
  const isAlone = !run.gates_wait && run.gates.every((other) => other === gate || other.suite !== gate.suite);
  if (gate.name) return gate.name;
  if (gate.implicit && !isAlone) return t("Other cases");
  return gate.tags.join(", ") || (hasSuites() ? gate.suite : t("All cases"));
}

export function gatesCard() {
  if (!run.cases.length) return emptyState({ title: t("This run has no cases, so it shows nothing.") });
  const met = run.gates.filter((gate) => gate.met).length;
  const note = run.gates_wait
    ? t("Gates are not checked on a shard: towtank merge checks them.")
    : t("{0} of {1} met", met, run.gates.length);
  const missedFirst = run.gates.toSorted((a, b) => a.met - b.met);
  return card(
    { name: "gates", title: t("Gates"), note },
    some(missedFirst, 8, (gates) => h("ul.verdicts", gates.map(gateItem))),
    run.searches?.map(({ title, passed, text }) => fold(title, () => block(say(text)), !passed)),
  );
}

/** @param {Json} gate */
function gateItem(gate) {
  const name = gateName(gate);
  const about = dotted(count(gate.cases, "case"), hasSuites() && name !== gate.suite && gate.suite);
  // Where all cases must pass but the known failures, no figure is the limit.
  const shown = gate.implicit && gate.met && gate.pass_rate < 1 ? [] : gate.conditions;
  const needsWords = !shown.length || (!gate.met && !shown.every(needsNoWords));
  const title = h("div", h("b", casesLink({ gate: run.gates.indexOf(gate) + 1 }, name)), " ", h("span.note", about));
  const words = needsWords && block(say(gate.reason), "p.text.note");
  const conditions = h("div", h("div.conditions", shown.map(conditionText)), words);
  return h("li", mark(gate.met ? "pass" : "fail"), h("div", title, conditions));
}

/** @param {Json} condition */
function needsNoWords(condition) {
  return condition.met || !formOf(condition) || (condition.key === "pass_rate" && condition.value != null);
}

/** @param {Json} condition */
function conditionText(condition) {
  const { key, met, value, limit, reason } = condition;
  const form = formOf(condition);
  if (!form) return h("span", reason);
  const { label, sign, show, showLimit = show } = form;
  const figure = value == null ? h("b.toned.unknown", t("unknown")) : h(`b.${met ? "" : "worse"}`, show(value));
  const name = [label, ...key.split(".").slice(1)].join(" ");
  return h(
    "span",
    { title: reason },
    name,
    " ",
    figure,
    " ",
    h("span.note", t("needs {0}", `${sign} ${showLimit(limit)}`)),
  );
}
