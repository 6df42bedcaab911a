// What a search found. Each finding can be accepted, or saved as a case.

import { h } from "../../base/dom.js";
import { dotted, moment, number } from "../../base/format.js";
import { navigate } from "../../base/route.js";
import { count, t } from "../../base/words.js";
import { button, linkButton } from "../../controls/buttons.js";
import { callout, card, emptyState, fold } from "../../controls/content.js";
import { figure, mark } from "../../controls/marks.js";
import { toast } from "../../controls/overlays.js";
import { findingView } from "../../views/finding.js";
import { storedCase } from "../run/case.js";
import { reportLink } from "../run/summary.js";
import { post } from "../server.js";
import { commands } from "./form.js";

/** The searches whose defaults the user has opened. Saving or accepting one draws the page anew. */
const unfolded = new Set();

/** @param {{passed: boolean, open: number}} search */
export function outcomeOf({ passed, open }) {
  if (open) return { status: "fail", words: count(open, "finding") };
  return passed ? { status: "pass", words: t("No new findings") } : { status: "unknown", words: t("No verdict") };
}

/**
 * @param {Json} search What `search/one` gives.
 * @param {() => void} onChange
 */
export function searchResults(search, onChange) {
  /** @type {Finding[]} */
  const findings = search.findings;
  const [defaults, harmful] = [findings.filter((each) => each.default), findings.filter((each) => !each.default)];
  const draw = (/** @type {Finding} */ finding) => findingCard(search, finding, onChange);
  const remarks = [...(search.warnings ?? []), ...search.notes].map((remark) => h("p.text.note", remark));
  const folded = fold(
    `${t("Common defaults that do little harm here")} (${defaults.length})`,
    () => h("div.stack", defaults.map(draw)),
    !harmful.length || unfolded.has(search.run),
  );
  folded.addEventListener("toggle", () =>
    folded.hasAttribute("open") ? unfolded.add(search.run) : unfolded.delete(search.run),
  );
  return h(
    "div.stack",
    outcomeCard(search),
    search.interrupted && callout("unknown", t("The search was stopped, so there may be more to find.")),
    search.errors.map((/** @type {Said} */ error) => callout("error", error)),
    harmful.map(draw),
    search.passed && !findings.length && emptyState({ icon: "check", title: t("No findings") }),
    defaults.length > 0 && folded,
    remarks.length > 0 && card({ title: t("Notes") }, remarks),
  );
}

/** @param {Json} search */
function outcomeCard(search) {
  const { status, words } = outcomeOf(search);
  const about = dotted(commands()[search.command]?.title, search.suite, moment(search.started));
  const accepted = search.findings.length - search.open;
  return h(
    "section.card.run-outcome.stack",
    h(
      "header.line",
      mark(status),
      h("h1", words),
      h("span.note", about),
      h("div.actions", reportLink({ run: search.run })),
    ),
    h(
      "div.figures",
      figure(t("Tried"), number(search.tried)),
      figure(t("Findings"), number(search.open)),
      figure(t("Accepted"), number(accepted), accepted > 0 && search.accept_file),
    ),
  );
}

/**
 * @param {Json} search
 * @param {Finding} finding
 * @param {() => void} onChange
 */
function findingCard(search, finding, onChange) {
  const which = { search: search.run, finding: finding.id };

  async function accept() {
    const { file } = await post("search/accept", { ...which, accepted: !finding.accepted });
    toast(finding.accepted ? t("Removed from {0}", file) : t("Accepted in {0}", file));
    onChange();
  }

  async function save() {
    const { file } = await post("search/save", which);
    toast(t("Saved in {0}. The case fails until the agent is mended.", file));
    onChange();
  }

  const saved = Object.hasOwn(search.saved, finding.id) && search.saved[finding.id];
  const actions = [
    button(finding.accepted ? t("Take back") : t("Accept"), accept, {
      title: t("An accepted finding is known, and does not fail a search."),
    }),
    saved && linkButton("right", t("Open the case"), { view: "run", file: saved.file, case: saved.case }),
    !saved &&
      search.savable.includes(finding.id) &&
      button(t("Save as a case"), save, { kind: "primary", icon: "save" }),
  ];
  const onStep = (/** @type {number} */ step) =>
    navigate({ view: "search", search: search.run, finding: finding.id, step });
  return h("section.card", findingView(finding, { actions, onStep }));
}

/**
 * The trial that shows a finding, in full.
 * @param {Json} search
 * @param {string} id
 */
export function findingTrial(search, id) {
  const head = h(
    "header.line.pane-head",
    linkButton("left", t("Findings"), { view: "search", search: search.run }),
    h("h1", id),
  );
  return h(
    "div.stack",
    head,
    storedCase({ run: search.run, suite: search.suite, case: id }, { isWritten: false }).node,
  );
}
