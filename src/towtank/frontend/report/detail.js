// The trial that is open beside the list.

import { h } from "../base/dom.js";
import { dotted, duration, usageText } from "../base/format.js";
import { amendRoute, route } from "../base/route.js";
import { count, t, term } from "../base/words.js";
import { card, some } from "../controls/content.js";
import { badge, mark } from "../controls/marks.js";
import { partings, promptChange } from "../views/comparison.js";
import { findingView } from "../views/finding.js";
import { trialView } from "../views/trial.js";
import { caseLink, placeOf, trialsAddress } from "./links.js";
import { run } from "./store.js";

/** @typedef {(row: Row, attempt?: number) => void} Open */

/**
 * @param {Row} row
 * @param {{attempts: Attempt[], again: string}} trial
 * @param {Open} open
 */
export function trialDetail(row, { attempts, again }, open) {
  const attempt = attempts[Number(route().attempt) - 1] ?? attempts[attempts.length - 1];
  const finding = run.findings?.findings
    .flatMap((each) => [each, ...(each.also ?? [])])
    .find(({ id }) => id === row.info.id);
  const story = finding && findingView(finding, { linkTo: (id) => caseLink(id), onStep: (id) => view.go(id) });
  const view = trialView({
    attempt,
    again: run.findings ? "" : again,
    step: Number(route().step),
    lead: story && h("section.card", story),
    onStep: (step, isChosen) => {
      if (isChosen) amendRoute({ ...placeOf(row), attempt: route().attempt, step: step.id });
    },
  });
  const content = [trialHead(row, open, attempt, attempts), view.node, regressionCard(row.info)];
  return { ...view, content, isFinding: Boolean(finding) };
}

/**
 * @param {Row} row
 * @param {Open} open
 * @param {Attempt} [attempt]
 * @param {Attempt[]} attempts
 */
export function trialHead(row, open, attempt, attempts = []) {
  const { info } = row;
  const failure = !run.findings && attempt?.failure;
  /** @type {(status: string, label: string, isOn: boolean, onclick: () => void) => HTMLElement} */
  const pill = (status, label, isOn, onclick) =>
    h("button.pill", { "aria-pressed": isOn, onclick }, mark(status), label);
  const trialPill = (/** @type {Row} */ each) =>
    pill(each.status, t("trial {0}", each.number), each === row, () => open(each));
  const attemptPills = attempts.map((each, at) =>
    pill(each.status, t("attempt {0}", at + 1), each === attempt, () => open(row, at + 1)),
  );
  const title = h(
    "header.line.trial-title",
    mark(attempt?.status ?? row.status),
    h("h1", info.id),
    failure && badge(dotted(failure.tool || failure.agent, term(failure.kind)), attempt.status),
    info.tags.map((tag) => h("a.chip", { href: trialsAddress({ tag }) }, tag)),
  );
  const about = h(
    "div.trial",
    info.description && h("p", info.description),
    h("p.note", dotted(info.source, t("weight {0}", info.weight), attempt && effort(attempt))),
    info.rows.length > 1 && some(info.rows, Math.max(20, row.number), (rows) => h("div.pills", rows.map(trialPill))),
    attempts.length > 1 && h("div.pills", attemptPills),
  );
  return [title, about];
}

/** @param {Attempt} attempt */
function effort({ trace, duration: seconds, usage }) {
  const [models, tools] = ["model", "tool"].map((kind) => trace.steps.filter((step) => step.kind === kind).length);
  return dotted(
    duration(seconds),
    models && count(models, "model call"),
    tools && count(tools, "tool call"),
    usageText(usage),
  );
}

/** @param {ReportCase} info */
function regressionCard({ id, suite }) {
  const { cases = [], prompt_changes: changes = [] } = run.comparison ?? {};
  const changed = cases.find((each) => each.id === id && each.suite === suite && each.change === "regressed");
  if (!changed) return null;
  const prompts = changes.filter((change) => change.cases.includes(id)).map((change) => promptChange(change, false));
  return card(
    { name: "regression", title: t("Where it parts from the baseline") },
    partings(changed, caseLink),
    prompts,
  );
}
