// The chosen case or suite: its last result, or its steps as they happen.

import { fill, h } from "../../base/dom.js";
import { address, amendRoute } from "../../base/route.js";
import { count, t } from "../../base/words.js";
import { button, linkButton } from "../../controls/buttons.js";
import { card, emptyState } from "../../controls/content.js";
import { badge, mark } from "../../controls/marks.js";
import { conversation } from "../../views/conversation.js";
import { timeline } from "../../views/steps.js";
import { problemView } from "../problem.js";
import { watch } from "../server.js";
import { storedCase } from "./case.js";
import { entriesOf, isBusy, isRunning, resultOf, runEntry, statusOf } from "./state.js";
import { resultsCard } from "./summary.js";

/** @typedef {{node: HTMLElement, update: () => void, move?: (by: number) => void, leave?: () => void}} Pane */

/**
 * @param {Entry} entry
 * @param {ListedCase} listed
 * @returns {Pane}
 */
export function casePane(entry, listed) {
  const { file, name } = entry.suite;
  const [status, body] = [h("span.line"), h("div")];
  const run = button(t("Run"), () => runEntry(entry), { icon: "play", key: "r" });
  const edit = linkButton("edit", t("Edit"), { view: "cases", file, case: listed.id });
  const head = h(
    "header.line.pane-head",
    status,
    h("h1", listed.id),
    listed.tags.map((tag) => badge(tag)),
    h("span.note", listed.line ? `${file}:${listed.line}` : file),
    h("div.actions", edit, run),
  );
  /** @type {{node: HTMLElement, move?: (by: number) => void, leave?: () => void}} */
  let content = { node: body };
  /** @type {string | undefined} */
  let showing;

  function draw() {
    const result = resultOf(entry.key);
    if (isRunning(entry.key)) return liveSteps(`steps/${name}/${listed.id}`);
    if (result) return storedCase({ run: result.run, suite: name, case: listed.id });
    if (isBusy()) return { node: emptyState({ icon: "play", title: t("No result yet"), text: listed.input }) };
    const action = button(t("Run this case"), () => runEntry(entry), { kind: "primary", icon: "play" });
    return { node: emptyState({ icon: "play", title: t("This case has not run yet"), text: listed.input, action }) };
  }

  function update() {
    const result = resultOf(entry.key);
    const wanted = isRunning(entry.key) ? "live" : `${result?.run ?? isBusy()} ${result?.trials}`;
    run.disabled = isBusy();
    if (wanted === showing) return;
    // A new result opens at its own failure.
    if (showing) amendRoute({ trial: null, step: null });
    showing = wanted;
    content.leave?.();
    content = draw();
    fill(status, mark(statusOf(entry.key)));
    fill(body, content.node);
  }

  return { node: h("div.stack", head, body), update, move: (by) => content.move?.(by), leave: () => content.leave?.() };
}

/** @param {string} topic */
function liveSteps(topic) {
  const talk = conversation({ steps: [] });
  const stepper = timeline({ steps: [] });
  const leave = watch(topic, (now) => {
    if (!now) return;
    talk.update(now);
    stepper.update(now);
  });
  const node = h("div.story.live", card({ name: "conversation", title: t("Conversation") }, talk.node), stepper.node);
  return { node, move: stepper.move, leave };
}

/**
 * @param {Entry} entry
 * @returns {Pane}
 */
export function suitePane(entry) {
  const { file, cases, problem } = entry.suite;
  const body = h("div");
  const run = button(t("Run"), () => runEntry(entry), { icon: "play", key: "r" });
  const edit = linkButton("edit", t("Edit"), { view: "cases", file });
  const others = [
    linkButton("plus", t("New case"), { view: "cases", file, new: 1 }),
    linkButton("chat", t("Talk"), { view: "talk", file }),
    linkButton("search", t("Search"), { view: "search", file }),
    run,
  ];
  const head = h(
    "header.line.pane-head",
    h("h1", file),
    !problem && h("span.note", count(cases.length, "case")),
    h("div.actions", edit, !problem && others),
  );

  function update() {
    run.disabled = isBusy();
    const results = entriesOf(entry.suite).flatMap(({ key }) => resultOf(key) ?? []);
    const lastResults = resultsCard(t("Last results"), results, ({ id }) => address({ view: "run", file, case: id }));
    fill(
      body,
      problem
        ? problemView(problem)
        : lastResults || emptyState({ icon: "play", title: t("This suite has not run yet") }),
    );
  }

  return { node: h("div.stack", head, body), update };
}
