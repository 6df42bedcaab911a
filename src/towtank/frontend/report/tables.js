// The tables of the overview: tags, variants, checks, rules and repeats.

import { h } from "../base/dom.js";
import { dotted, duration, intervalText, number, percent, tokensOf } from "../base/format.js";
import { t } from "../base/words.js";
import { card, fold, table } from "../controls/content.js";
import { badge, meter } from "../controls/marks.js";
import { diffView } from "../views/diff.js";
import { caseLink, casesLink, filterLink } from "./links.js";
import { run } from "./store.js";

/** @type {(part: number | null) => Child} */
const rate = (part) => (part == null ? "–" : h("span.rate", meter(part, "pass"), percent(part)));

/** @type {(figures?: Record<string, Json>) => [string, Json][]} */
const lowestFirst = (figures) =>
  Object.entries(figures ?? {}).sort(([, a], [, b]) => (a.pass_rate ?? 2) - (b.pass_rate ?? 2));

/** @type {(name: string, title: string, heads: string[], rows: Child[][]) => Child} */
const tableCard = (name, title, heads, rows) => rows.length > 0 && card({ name, title }, table(heads, rows));

export function tableCards() {
  const { tags, variants, checks, rules, flaky, pass_hat_k, pass_at_k } = run.summary;
  const groupHeads = [t("Passed"), t("Pass rate"), t("95% interval")];
  const checkHeads = [t("Check"), t("Passed"), t("Pass rate")];
  const tagRows = lowestFirst(tags).map(([name, figures]) => groupRow("tag", name, figures));
  const variantRows = Object.entries(variants ?? {}).map(variantRow);
  const repeatRows = Object.keys({ ...pass_hat_k, ...pass_at_k }).map((k) => [
    k,
    rate(pass_hat_k[k]),
    rate(pass_at_k[k]),
  ]);
  return [
    tableCard("tags", t("Tags"), [t("Tag"), ...groupHeads], tagRows),
    tableCard("variants", t("Variants"), [t("Variant"), ...groupHeads, t("Median time"), t("Tokens")], variantRows),
    promptsCard(variants ?? {}),
    tableCard("deterministic", t("Deterministic checks"), checkHeads, checkRows(checks.deterministic)),
    tableCard("by-judge", t("Judged checks"), checkHeads, checkRows(checks.judged)),
    tableCard("soft", t("Soft checks"), checkHeads, checkRows(checks.soft)),
    tableCard(
      "rules",
      t("Rules"),
      [t("Rule"), t("Triggered"), t("Broken"), t("Pass rate")],
      lowestFirst(rules).map(ruleRow),
    ),
    repeatRows.length > 1 &&
      tableCard("repeats", t("Repeats"), ["k", t("pass^k: all pass"), t("pass@k: any passes")], repeatRows),
    tableCard("flaky", t("Flaky cases"), [t("Case"), t("Passed")], flaky.map(flakyRow)),
  ];
}

/**
 * @param {string} filter
 * @param {string} name
 * @param {Json} figures
 */
function groupRow(filter, name, { pass, cases, pass_rate, pass_rate_interval }) {
  const interval = h("span.note", intervalText(pass_rate_interval));
  return [casesLink({ [filter]: name }, name), `${pass} / ${cases}`, rate(pass_rate), interval];
}

/** @param {[string, Json]} entry */
function variantRow([name, figures]) {
  const { p50 } = figures.latency;
  return [...groupRow("variant", name, figures), p50 == null ? "–" : duration(p50), number(tokensOf(figures.usage))];
}

/** @param {Json} figures */
function checkRows(figures) {
  return lowestFirst(figures.by_check).map(([check, { pass, verdicts, skipped, pass_rate }]) => {
    const name = h("code", pass < verdicts ? filterLink({ check }, check) : check);
    return [name, `${pass} / ${verdicts - skipped}`, rate(pass_rate)];
  });
}

/** @param {[string, Json]} entry */
function ruleRow([name, { never_triggered, triggered, broken, pass_rate }]) {
  return [name, never_triggered ? badge(t("never"), "unknown") : number(triggered), number(broken), rate(pass_rate)];
}

/** @type {(flaky: Json) => Child[]} */
const flakyRow = ({ id, suite, passes, trials }) => [caseLink(id, suite), `${passes} / ${trials}`];

/** @param {Record<string, {prompts?: Json[]}>} variants */
function promptsCard(variants) {
  const view = (/** @type {DiffLine[] | undefined} */ lines) => {
    if (!lines) return badge(t("never sent to a model"), "unknown");
    return lines.length ? diffView(lines) : h("span.note", t("the same as the agent's own"));
  };
  const folds = Object.entries(variants).flatMap(([name, { prompts = [] }]) =>
    prompts.map(({ agent, label, lines }) => fold(dotted(...new Set([name, agent || label])), () => view(lines), true)),
  );
  const note = t("− the agent's own, + the variant's");
  return folds.length > 0 && card({ name: "prompts", title: t("System prompts"), note }, folds);
}
