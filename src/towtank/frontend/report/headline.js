// The top of the overview: the verdict and its figures.

import { h } from "../base/dom.js";
import { dotted, duration, intervalText, moment, money, number, percent, tokensOf } from "../base/format.js";
import { count, language, t } from "../base/words.js";
import { badge, figure, mark } from "../controls/marks.js";
import { casesLink } from "./links.js";
import { run } from "./store.js";

export function headline() {
  const { started, git_commit: commit, options } = run.provenance;
  const words = { pass: t("Passed"), fail: t("Failed"), error: t("Failed"), unknown: t("Undecided") };
  const title = h("h1", words[run.status], options?.shard && badge(t("shard {0}", options.shard)), comparisonBadge());
  const about = dotted(run.title, moment(started), commit?.slice(0, 7), run.duration && duration(run.duration));
  return h(
    "header.verdict",
    h("div.title", mark(run.status), h("div", title, h("p.note", about))),
    h("div.figures", run.findings ? findingFigures(run.findings) : runFigures(run.summary)),
    !run.findings && tally(run.summary),
  );
}

function comparisonBadge() {
  const { verdict = "passed", regressed = [] } = run.comparison ?? {};
  if (verdict === "undecided") return badge(t("{0} may have regressed", count(regressed.length, "case")), "unknown");
  if (regressed.length)
    return badge(t("{0} regressed", count(regressed.length, "case")), verdict === "failed" ? "fail" : "");
  return verdict === "failed" && badge(t("worse than the baseline"), "fail");
}

/** @param {Json} summary */
function runFigures({ pass_rate, pass_rate_interval, pass_hat_k, latency, usage, cases, trials }) {
  const repeats = Object.keys(pass_hat_k).length;
  const tokens = tokensOf(usage);
  const cost = dotted(usage.cost && t("cost {0}", money(usage.cost)), usage.estimated && t("estimated"));
  return [
    figure(t("Pass rate"), percent(pass_rate), t("95% interval {0}", intervalText(pass_rate_interval))),
    figure(t("Cases"), number(cases), count(trials, "trial")),
    repeats > 1 && figure(`pass^${repeats}`, percent(pass_hat_k[repeats]), t("all {0} trials pass", repeats)),
    latency.p50 != null &&
      figure(t("Median time"), duration(latency.p50), latency.p95 != null && `p95 ${duration(latency.p95)}`),
    tokens > 0 && figure(t("Tokens"), tokens.toLocaleString(language(), { notation: "compact" }), cost),
  ];
}

/** @param {NonNullable<ReportRun["findings"]>} search */
function findingFigures({ tried, findings, interrupted, cut_short }) {
  const accepted = findings.filter((finding) => finding.accepted).length;
  const fresh = findings.filter((finding) => !finding.accepted && !finding.default).length;
  return [
    figure(t("Tried"), number(tried), dotted(interrupted && t("interrupted"), cut_short && t("not all was tried"))),
    figure(t("New findings"), number(fresh), accepted > 0 && t("{0} accepted", accepted)),
  ];
}

/** @param {Json} summary */
function tally(summary) {
  const present = ["pass", "fail", "error", "unknown"].filter((status) => summary[status]);
  /** @type {(status: string, cases: number) => HTMLElement} */
  const link = (status, cases) => casesLink({ status }, h(`b.${status}`, number(cases)), ` ${t(status)}`);
  const broken = run.provenance.options?.log?.broken_lines;
  const parts = present.map((status) => h(`i.${status}`, { style: { flex: summary[status] } }));
  const legend = h(
    "div.line",
    h("span.note", t("Cases")),
    present.map((status) => link(status, summary[status])),
    summary.flaky.length > 0 && link("flaky", summary.flaky.length),
    summary.known_failures > 0 && badge(t("{0} known to fail", number(summary.known_failures))),
    summary.skipped > 0 && badge(t("{0} skipped", number(summary.skipped))),
    summary.trials_not_run > 0 && badge(t("{0} did not run", count(summary.trials_not_run, "trial")), "unknown"),
    broken > 0 && badge(t("{0} of the log skipped", count(broken, "broken line")), "unknown"),
  );
  return h("div.tally", h("div.bar", parts), legend);
}
