// What shows while no case is chosen: the run that goes on, or the last one.

import { fill, h } from "../../base/dom.js";
import { number } from "../../base/format.js";
import { address } from "../../base/route.js";
import { clip } from "../../base/values.js";
import { t } from "../../base/words.js";
import { button, linkButton } from "../../controls/buttons.js";
import { callout, card, emptyState } from "../../controls/content.js";
import { icon } from "../../controls/icons.js";
import { badge, mark, progress } from "../../controls/marks.js";
import { setAsideCard } from "../../views/set_aside.js";
import { stepSummary } from "../../views/step_text.js";
import { orProblem, problemView } from "../problem.js";
import { get, latest } from "../server.js";
import { currentRun, isBusy, runAll } from "./state.js";
import { gatesCard, outcomeCard, reportLink, resultsCard } from "./summary.js";

/** @type {(result: {suite: string, id: string}) => string} */
const addressOf = ({ suite, id }) => address({ view: "run", file: suite, case: id });

/** How far the run has come, or why it did not start. It shows above every pane. */
export function runStatus() {
  const run = currentRun();
  if (run?.problem) return problemView(run.problem);
  if (!run || !isBusy()) return null;
  /** @type {Record<string, string>} */
  const words = { starting: t("Loading the agent…"), running: t("Running…"), stopping: t("Stopping…") };
  const mayHang = t("Your code has not answered for a while, and may hang. Stop ends it, and keeps finished trials.");
  const doubt = run.is_silent && callout("unknown", mayHang);
  const done = run.planned > 0 && t("{0} of {1} trials", number(run.done), number(run.planned));
  const line = h(
    "div.line",
    h("b", words[run.state]),
    run.on_save && badge(t("after a save")),
    h("span.spacer"),
    h("span.note", done),
  );
  return h("div.run-status", { role: "status" }, line, progress(run.planned ? run.done / run.planned : null), doubt);
}

/** @returns {import("./detail.js").Pane} */
export function overviewPane() {
  const node = h("div.stack");
  /** @type {Json} */
  let showing;

  async function update() {
    const run = currentRun();
    /** @type {RunSummary[]} */
    const history = latest("history") ?? [];
    const wanted = isBusy() ? run : JSON.stringify([history[0], history[1]?.id, run?.state]);
    if (wanted === showing) return;
    showing = wanted;
    if (run && isBusy()) return void fill(node, inFlight(run));
    // A run that has just ended is not in the history yet.
    const newest = [run?.id, history[0]?.id].filter(Boolean).sort().at(-1);
    const content = newest
      ? await orProblem(async () => lastRun(await get("runs/failures", { run: newest }), history))
      : welcome();
    if (wanted === showing) fill(node, brokenSuites(), content, nextSteps());
  }

  return { node, update };
}

/** @param {RunState} run */
function inFlight(run) {
  const line = (/** @type {string[]} */ [suite, id]) => {
    const step = latest(`steps/${suite}/${id}`)?.at(-1);
    return h(
      "a.case-line",
      { href: addressOf({ suite, id }) },
      mark("running"),
      h("b", id),
      h("span.note.why", step && clip(stepSummary(step), 200)),
    );
  };
  /** @type {CaseStatus[]} */
  const statuses = latest("statuses") ?? [];
  const failed = statuses.filter((each) => each.run === run.id && each.status !== "pass");
  return [
    run.running.length > 0 && card({ title: t("Running now") }, run.running.slice(0, 12).map(line)),
    resultsCard(t("Not passed"), failed, addressOf),
    run.notices.map((notice) => callout("accent", notice)),
  ];
}

/**
 * @param {StoredRun} run
 * @param {RunSummary[]} history
 */
function lastRun(run, history) {
  const earlier = history.find((each) => each.id < run.id && each.suites.some((suite) => run.suites.includes(suite)));
  const compare =
    earlier && linkButton("compare", t("Compare"), { view: "history", run: run.id, baseline: earlier.id });
  const current = currentRun();
  const notices = current?.id === run.id && current.state === "done" ? current.notices : [];
  return [
    outcomeCard(run, [compare, reportLink({ run: run.id })]),
    notices.map((notice) => callout("accent", notice)),
    resultsCard(t("Not passed"), run.results, addressOf),
    gatesCard(run),
    setAsideCard(run.set_aside),
  ];
}

function welcome() {
  const action = button(t("Run all"), runAll, { kind: "primary", icon: "play" });
  const text = t("A case is a conversation with your agent, and what must hold in it.");
  return emptyState({ icon: "play", title: t("Nothing has run yet"), text, action });
}

function brokenSuites() {
  /** @type {ListedSuite[]} */
  const suites = latest("suites") ?? [];
  return suites.map(
    ({ file, problem }) => problem && problemView(problem, linkButton("edit", t("Edit"), { view: "cases", file })),
  );
}

function nextSteps() {
  /** @type {(view: string, name: string, title: string, text: string) => HTMLElement} */
  const step = (view, name, title, text) =>
    h(
      "a.card.offer",
      { href: address({ view }) },
      h("span.emblem.accent", icon(name)),
      h("h3", title),
      h("p.note", text),
    );
  return h(
    "div.sides",
    step(
      "talk",
      "chat",
      t("Talk to the agent"),
      t("Try a conversation, change any step of it, and save it as a case."),
    ),
    step(
      "search",
      "search",
      t("Search for bugs"),
      t("Let towtank try faults, a misbehaving model and racing customers."),
    ),
  );
}
