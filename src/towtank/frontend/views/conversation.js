// A trace as its user met it: what was said, with the tool calls in between.

import { centre, fill, h } from "../base/dom.js";
import { dotted } from "../base/format.js";
import { asText, clip } from "../base/values.js";
import { t } from "../base/words.js";
import { block } from "../controls/content.js";
import { kindIcon, stepSummary, toolResult } from "./step_text.js";

/**
 * @param {object} options
 * @param {Step[]} options.steps
 * @param {(step: Step) => Child} [options.actions]
 * @param {(step: Step) => Child} [options.marks] Badges at the end of a call's line.
 * @param {(step: Step) => void} [options.onStep]
 * @param {boolean} [options.showsModel] Each model call and HTTP request has a line too.
 */
export function conversation({ steps, actions, marks, onStep, showsModel = false }) {
  const node = h("div.talk", { tabindex: 0, role: "log", "aria-label": t("Conversation") });
  /** @type {Map<number, HTMLElement>} */
  let lines = new Map();

  /** @param {Step[]} all */
  function draw(all) {
    const hasSessions = new Set(all.map((step) => step.session)).size > 1;
    lines = new Map();
    for (const step of all) {
      const shown = asSaid(step, all);
      const isSpeech = shown.kind === "user" || shown.kind === "reply";
      if (!isSpeech && step.kind !== "tool" && !(showsModel && ["model", "http"].includes(step.kind))) continue;
      const line = isSpeech ? bubble(shown, hasSessions) : call(step, marks?.(step));
      const offered = actions?.(step);
      line.onclick = () => onStep?.(step);
      if (offered)
        line.append(h("div.offers", { onclick: (/** @type {Event} */ event) => event.stopPropagation() }, offered));
      lines.set(step.id, line);
    }
    fill(node, [...lines.values()]);
  }

  /** @param {Step[]} all The view follows the newest line, unless the reader has scrolled up. */
  function update(all) {
    const { scrollTop, scrollHeight, clientHeight } = node;
    draw(all);
    node.scrollTop = scrollHeight - scrollTop - clientHeight < 40 ? node.scrollHeight : scrollTop;
  }

  /** @param {number} id */
  function point(id) {
    for (const [each, line] of lines) line.classList.toggle("current", each === id);
    const line = lines.get(id);
    if (line) centre(node, line);
  }

  draw(steps);
  return { node, point, update };
}

/**
 * Text beside a tool call is shown to the user, unless the model worked inside a tool.
 * @param {Step} step
 * @param {Step[]} steps
 * @returns {Step}
 */
function asSaid(step, steps) {
  const isInTool = steps[(step.parent ?? 0) - 1]?.kind === "tool";
  const isBesideCall = step.kind === "model" && step.output?.tool_calls?.length && !isInTool;
  const text = step.kind === "aside" ? step.output : isBesideCall && step.output.text;
  return text ? { ...step, kind: "reply", output: text, error: null } : step;
}

/**
 * @param {Step} step
 * @param {boolean} hasSessions
 */
function bubble(step, hasSessions) {
  const who = step.kind === "user" ? `${t("user")} ${asText(step.meta?.user)}`.trim() : step.agent || t("agent");
  const speaker = dotted(
    who,
    hasSessions && step.session && t("session {0}", step.session),
    !step.turn && t("history"),
  );
  const text = block(stepSummary(step), `div.text.${step.error ? "broken" : ""}`);
  return h(`div.said.${step.kind}`, h("span.note", speaker), text);
}

/**
 * @param {Step} step
 * @param {Child} marks
 */
function call(step, marks) {
  const result = toolResult(step);
  const content = h(
    "div",
    h("div", clip(stepSummary(step), 160)),
    result && h(`div.result.${step.error ? "broken" : ""}`, clip(result, 160)),
  );
  return h(`div.said.call.${step.kind}`, kindIcon(step), content, marks);
}
