// History: earlier runs, and how one differs from another, case by case and prompt by prompt.

import { fill, h } from "../../base/dom.js";
import { dotted, duration, moment } from "../../base/format.js";
import { address, amendRoute, navigate, pushRoute, route } from "../../base/route.js";
import { t } from "../../base/words.js";
import { emptyState } from "../../controls/content.js";
import { select } from "../../controls/fields.js";
import { icon } from "../../controls/icons.js";
import { rowContent, virtualList } from "../../controls/list.js";
import { mark } from "../../controls/marks.js";
import { comparisonView } from "../../views/comparison.js";
import { setAsideCard } from "../../views/set_aside.js";
import { orProblem } from "../problem.js";
import { storedCase } from "../run/case.js";
import { keyOf } from "../run/state.js";
import { gatesCard, outcomeCard, outcomeOf, reportLink, resultsCard } from "../run/summary.js";
import { get, latest } from "../server.js";

/** @type {View} */
export const historyView = {
  name: "history",
  icon: "clock",
  label: () => t("History"),
  draw(_place, scope) {
    const detail = h("div.detail");
    const list = virtualList({ label: t("Runs"), drawRow: runRow, onSelect: choose });
    let showing = "";

    /** @type {(run: RunSummary, byClick: boolean) => void} */
    function choose(run, byClick) {
      (byClick ? pushRoute : amendRoute)({ run: run.id, suite: null, case: null, trial: null, step: null });
      open();
    }

    async function open() {
      /** @type {RunSummary[]} */
      const runs = latest("history");
      const { run = runs[0]?.id, suite, case: id } = route();
      const baseline = route().baseline === run ? undefined : route().baseline;
      list.select(runs.find((each) => each.id === run));
      const wanted = address({ run, baseline, suite, id, others: id ? 0 : runs.length });
      if (wanted === showing) return;
      showing = wanted;
      const content = await orProblem(async () => {
        if (!run)
          return emptyState({
            icon: "clock",
            title: t("Nothing has run yet"),
            text: t("Runs from here and from the terminal are kept, to open and compare."),
          });
        return id ? oneCase({ run, baseline, suite, case: id }) : await oneRun({ run, baseline }, runs);
      });
      if (wanted === showing) fill(detail, content);
    }

    scope.watch("history", (runs) => {
      list.setItems(runs);
      open();
    });
    scope.keys([
      ["j", t("Earlier run"), () => list.move(1)],
      ["k", t("Later run"), () => list.move(-1)],
    ]);
    return h("main.split.history", h("aside", list.node), detail);
  },
};

/**
 * Runs on save come seconds apart.
 * @param {string | null} iso
 */
const toTheSecond = (iso) => moment(iso, "medium");

/** @param {RunSummary} run */
const tally = (run) => t("{0} of {1} passed", run.counts.pass ?? 0, run.cases);

/** @param {RunSummary} run */
function runRow(run) {
  const detail = dotted(run.seconds !== null && duration(run.seconds), run.suites.join(", "));
  return rowContent({ status: outcomeOf(run).status, title: toTheSecond(run.started), aside: tally(run), detail });
}

/** @param {{run: string, suite: string, case: string, baseline?: string}} which */
function oneCase(which) {
  const back = address({ view: "history", run: which.run, baseline: which.baseline });
  const head = h(
    "header.line.pane-head",
    h("a.button.ghost", { href: back }, icon("left"), t("All cases")),
    h("h1", which.case),
    h("span.note", which.suite),
  );
  return h("div.stack", head, storedCase(which).node);
}

/**
 * @param {{run: string, baseline?: string}} which
 * @param {RunSummary[]} runs
 */
async function oneRun(which, runs) {
  /** @type {StoredRun} */
  const run = await get("runs/one", { run: which.run });
  /** @type {(suite: string | undefined, id: string, place?: {trial: number, step: number}) => string} */
  const caseAddress = (suite, id, place) => {
    const own = suite ?? run.results.find((each) => each.id === id)?.suite;
    return address({ view: "history", ...which, suite: own, case: id, trial: place?.trial, step: place?.step });
  };
  /** @type {Map<string, string>} */
  const before = new Map();
  const comparison =
    which.baseline &&
    (await orProblem(async () => {
      const compared = await get("runs/comparison", which);
      for (const [suite, id, status] of compared.before) before.set(keyOf(suite, id), status);
      return comparisonView(compared, {
        caseLink: (id, suite, place) => h("a", { href: caseAddress(suite, id, place) }, place?.label ?? id),
      });
    }));
  const earlierMark = (/** @type {CaseStatus} */ each) =>
    before.size > 0 && [mark(before.get(keyOf(each.suite, each.id)) ?? "idle"), icon("right")];
  const failedFirst = run.results.toSorted((a, b) => Number(a.status === "pass") - Number(b.status === "pass"));
  return h(
    "div.stack",
    outcomeCard(run, [baselineChoice(which, runs), reportLink(which)]),
    comparison,
    gatesCard(run),
    setAsideCard(run.set_aside),
    resultsCard(t("Cases"), failedFirst, (each) => caseAddress(each.suite, each.id), earlierMark),
  );
}

/**
 * @param {{run: string, baseline?: string}} which
 * @param {RunSummary[]} runs
 */
function baselineChoice({ run, baseline }, runs) {
  const others = runs
    .filter((each) => each.id !== run)
    .map((each) => [each.id, dotted(toTheSecond(each.started), tally(each))]);
  const choose = (/** @type {string} */ id) => navigate({ view: "history", run, baseline: id });
  return (
    others.length > 0 &&
    select([["", t("Compare with…")], ...others], baseline, choose, { "aria-label": t("Baseline") })
  );
}
