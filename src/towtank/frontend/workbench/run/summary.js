// A stored run at a glance: its outcome, its gates and its cases.

import { h } from "../../base/dom.js";
import { dotted, duration, moment, number, share } from "../../base/format.js";
import { count, t } from "../../base/words.js";
import { card, some } from "../../controls/content.js";
import { icon } from "../../controls/icons.js";
import { figure, mark } from "../../controls/marks.js";
import { urlOf } from "../server.js";

/** @type {Status[]} */
const STATUSES = ["pass", "fail", "error", "unknown"];

/** @param {RunSummary} run */
export function outcomeOf(run) {
  if (!run.complete) return { status: "unknown", words: t("Did not finish") };
  return run.passed ? { status: "pass", words: t("Passed") } : { status: "fail", words: t("Failed") };
}

/**
 * @param {RunSummary} run
 * @param {Child} actions
 */
export function outcomeCard(run, actions) {
  const { status, words } = outcomeOf(run);
  /** @type {Record<Status, string>} */
  const names = { pass: t("Passed"), fail: t("Failed"), error: t("Errors"), unknown: t("Undecided") };
  const occurring = STATUSES.filter((each) => run.counts[each] || each === "pass" || each === "fail");
  const figures = occurring.map((each) => {
    const amount = run.counts[each] ?? 0;
    return figure(names[each], h(`span.${amount ? "toned" : ""}.${each}`, number(amount)));
  });
  const parts = STATUSES.map((each) =>
    h(`i.${each}`, { style: { width: share((run.counts[each] ?? 0) / run.cases) } }),
  );
  const about = dotted(
    count(run.cases, "case"),
    moment(run.started),
    run.mode !== "live" && t(run.mode),
    run.commit?.slice(0, 7),
  );
  return h(
    "section.card.run-outcome.stack",
    h("header.line", mark(status), h("h1", words), h("span.note", about), h("div.actions", actions)),
    h("div.figures", figures, run.seconds !== null && figure(t("Time"), duration(run.seconds))),
    h("div.tally", parts),
  );
}

/** @param {{run: string, baseline?: string}} runs */
export function reportLink(runs) {
  return h("a.button", { href: urlOf("runs/report", runs), target: "_blank" }, icon("external"), t("Full report"));
}

/** @param {StoredRun} run */
export function gatesCard({ gates }) {
  const item = (/** @type {Json} */ gate) =>
    h("li", mark(gate.met ? "pass" : "fail"), h("div", h("b", gate.name || gate.suite), h("p.text.note", gate.reason)));
  return gates.length > 0 && card({ title: t("Gates") }, h("ul.verdicts", gates.map(item)));
}

/**
 * @param {string} title
 * @param {CaseStatus[]} results
 * @param {(result: CaseStatus) => string} addressOf
 * @param {(result: CaseStatus) => Child} [before] Shown in front of each status.
 */
export function resultsCard(title, results, addressOf, before) {
  const hasSuites = new Set(results.map((each) => each.suite)).size > 1;
  const line = (/** @type {CaseStatus} */ each) =>
    h(
      "a.case-line",
      { href: each.trials ? addressOf(each) : null },
      before?.(each),
      mark(each.trials ? each.status : "idle"),
      h("b", each.id),
      h("span.note.why", each.happened),
      h("span.note", dotted(hasSuites && each.suite, each.trials > 0 && duration(each.seconds))),
    );
  return (
    results.length > 0 &&
    card(
      { title, note: number(results.length) },
      some(results, 50, (shown) => shown.map(line)),
    )
  );
}
