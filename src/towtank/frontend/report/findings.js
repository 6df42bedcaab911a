// What `audit`, `sweep` or `race` found.

import { h } from "../base/dom.js";
import { say, t } from "../base/words.js";
import { block, callout, card, emptyState, fold, table } from "../controls/content.js";
import { mark } from "../controls/marks.js";
import { findingView } from "../views/finding.js";
import { caseLink, trialsAddress } from "./links.js";

/** @param {NonNullable<ReportRun["findings"]>} search */
export function findingCards({ findings, errors, notes, warnings = [], probes = [], passed }) {
  const defaults = findings.filter((finding) => finding.default);
  const harmful = findings.filter((finding) => !finding.default);
  /** @type {Said[]} */
  const remarks = [...warnings, ...notes];
  const defaultsTitle = `${t("Common defaults that do little harm here")} (${defaults.length})`;
  const remarkBlocks = remarks.map((remark) => block(say(remark), "p.text.note"));
  return h(
    "div.findings.stack",
    errors.map((/** @type {Said} */ error) => callout("error", error)),
    harmful.map(findingCard),
    passed && !harmful.length && emptyState({ icon: "check", title: t("No findings") }),
    defaults.length > 0 && fold(defaultsTitle, () => h("div.stack", defaults.map(findingCard))),
    probesCard(probes),
    remarks.length > 0 && card({ name: "remarks", title: t("Notes") }, remarkBlocks),
  );
}

/** @param {Finding} finding */
function findingCard(finding) {
  const onStep = (/** @type {number} */ step) => location.assign(trialsAddress({ case: finding.id, step }));
  return h("section.card", findingView(finding, { title: caseLink(finding.id), linkTo: (id) => caseLink(id), onStep }));
}

/** @param {Json[]} probes */
function probesCard(probes) {
  if (!probes.length) return null;
  const modes = [...new Set(probes.flatMap((probe) => Object.keys(probe.modes)))];
  const outcome = (/** @type {Json} */ { seen, status, reason }) =>
    h("span.line", { title: reason }, seen === "n/a" ? h("span.note", t("does not apply")) : [mark(status), seen]);
  const rows = probes.map((probe) => [
    h("code", caseLink(probe.id)),
    ...modes.map((mode) => outcome(probe.modes[mode] ?? probe)),
    probe.right,
  ]);
  const heads = [t("Probe"), ...modes.map((mode) => t(mode)), t("What is right")];
  return card({ name: "probes.wordy", title: t("Probes") }, table(heads, rows, Infinity));
}
