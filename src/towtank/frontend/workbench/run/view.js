// Run: the cases beside the chosen one's result.

import { fill, h } from "../../base/dom.js";
import { amendRoute, pushRoute, route } from "../../base/route.js";
import { t } from "../../base/words.js";
import { progress } from "../../controls/marks.js";
import { latest } from "../server.js";
import { runButtons, settingsBar } from "./controls.js";
import { casePane, suitePane } from "./detail.js";
import { caseList } from "./list.js";
import { overviewPane, runStatus } from "./overview.js";
import { startPane } from "./start.js";
import { currentRun, isBusy, runEntry, stopRun } from "./state.js";

/** @type {View} */
export const runView = {
  name: "run",
  icon: "play",
  label: () => t("Run"),
  draw(_place, scope) {
    const node = h("div", h("main.page", progress(null)));
    const bench = casesAndResults(scope);
    scope.watch("suites", (suites) => {
      if (!suites.length) return void fill(node, startPane());
      if (!node.contains(bench.node)) fill(node, bench.node);
      bench.setSuites(suites);
    });
    return node;
  },
};

/** @param {Scope} scope */
function casesAndResults(scope) {
  const list = caseList(choose, () => buttons.redraw());
  const buttons = runButtons(list);
  const [status, content] = [h("div"), h("div")];
  const detail = h("div.detail", status, content);
  /** @type {import("./detail.js").Pane | undefined} */
  let pane;
  /** @type {Entry | undefined} */
  let chosen;
  let drawnFor = "";
  /** @type {unknown[]} */
  let listedFor = [];

  /** @type {(entry: Entry | undefined, byClick: boolean) => void} */
  function choose(entry, byClick) {
    if (entry === chosen) return;
    const change = byClick || !chosen ? pushRoute : amendRoute;
    change({ view: "run", file: entry?.suite.file, case: entry?.case?.id, trial: null, step: null });
    open();
    detail.scrollTop = 0;
  }

  function open() {
    chosen = list.find(route());
    list.select(chosen);
    // A save that left this case as it was does not take the reader from the step.
    const subject = JSON.stringify(
      chosen?.case
        ? [chosen.key, chosen.case]
        : (chosen?.suite ?? latest("suites").map((/** @type {ListedSuite} */ suite) => suite.problem)),
    );
    if (subject !== drawnFor) {
      drawnFor = subject;
      pane?.leave?.();
      pane = paneOf(chosen);
      fill(content, pane.node);
    }
    pane?.update();
  }

  function update() {
    // A mere step changes no row, and a row that is drawn anew loses the pointer.
    const now = [latest("statuses"), isBusy(), currentRun()?.state, String(currentRun()?.running)];
    if (now.some((each, at) => each !== listedFor[at])) list.redraw();
    listedFor = now;
    fill(status, runStatus());
    pane?.update();
  }

  for (const topic of ["run", "statuses", "history"]) scope.watch(topic, update);
  scope.onLeave(() => pane?.leave?.());
  scope.keys([
    ["j", t("Next case"), () => list.move(1)],
    ["k", t("Previous case"), () => list.move(-1)],
    ["l", t("Next step"), () => pane?.move?.(1)],
    ["h", t("Previous step"), () => pane?.move?.(-1)],
    ["r", t("Run this case"), () => chosen && !isBusy() && runEntry(chosen)],
    ["x", t("Select this case"), () => chosen && list.toggle(chosen)],
    ["a", t("Run all, or those selected or shown"), buttons.runChosen],
    ["f", t("Rerun failed"), buttons.runFailed],
    ["s", t("Stop"), stopRun],
    ["/", t("Filter"), list.focusFilter],
    ["Escape", t("Back to the overview"), () => choose(undefined, true)],
  ]);
  return {
    node: h("main.split.run", h("aside", buttons.node, list.node, settingsBar(scope)), detail),
    /** @param {ListedSuite[]} suites */
    setSuites(suites) {
      list.setSuites(suites);
      open();
    },
  };
}

/** @param {Entry | undefined} entry */
function paneOf(entry) {
  if (!entry) return overviewPane();
  return entry.case ? casePane(entry, entry.case) : suitePane(entry);
}
