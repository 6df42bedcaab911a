// One step in full.

import { fill, h } from "../base/dom.js";
import { dotted, usageText } from "../base/format.js";
import { asText, clip, isRecord, listOf } from "../base/values.js";
import { count, t, term } from "../base/words.js";
import { tabs } from "../controls/buttons.js";
import { block, copier, fold, some } from "../controls/content.js";
import { badge } from "../controls/marks.js";
import { verdictNotice } from "./failure.js";
import { faultLabel, roleLabel } from "./names.js";
import { callText, kindIcon, stepError, stepName } from "./step_text.js";

/** Stepping on keeps the tab, where the next step has it too. */
let chosenTab = "";

/**
 * @param {Step} step
 * @param {{verdicts?: Verdict[], actions?: Child}} extras
 */
export function stepView(step, { verdicts = [], actions } = {}) {
  const panes = panesOf(step);
  const first = panes.find(({ value }) => value === chosenTab) ?? panes[0];
  const pane = h("div.pane", { role: "tabpanel" }, first.draw());
  const choose = (/** @type {string} */ value) => {
    chosenTab = value;
    fill(pane, panes.find((each) => each.value === value)?.draw());
  };
  return h("div.inspector", head(step, actions), verdicts.map(verdictNotice), tabs(panes, first.value, choose), pane);
}

/**
 * @param {Step} step
 * @param {Child} actions
 */
function head(step, actions) {
  const { served_by: servedBy = "live", meta } = step;
  const fault = faultLabel(asText(meta?.fault));
  return h(
    "div.line",
    kindIcon(step),
    h("h3", stepName(step) || t(step.kind)),
    servedBy !== "live" && badge(dotted(term(servedBy), fault), servedBy === "fault" ? "unknown" : ""),
    step.inferred && badge(t("inferred")),
    h("span.note", dotted(step.turn ? t("turn {0}", step.turn) : t("history"), step.agent, usageText(step.usage))),
    actions && h("div.actions", actions),
  );
}

/** @param {Step} step */
function panesOf(step) {
  const { sent, ...recorded } = step;
  return [
    { value: "", label: t("Details"), draw: () => details(step) },
    ...(sent ? [{ value: "sent", label: t("Request as sent"), draw: () => valuePart(t("Body"), sent) }] : []),
    { value: "json", label: "JSON", draw: () => valuePart(t("The step as recorded"), recorded) },
  ];
}

/** @type {(title: Child, content: Child, action?: Child) => HTMLElement} */
const part = (title, content, action) => h("div.part", h("header", h("h4", title), action), content);

/**
 * @param {string} title
 * @param {Json} value
 */
function valuePart(title, value) {
  const shown = block(value);
  return part(title, shown, copier(value, shown));
}

/** @param {Step} step */
function details(step) {
  const { kind, input, output } = step;
  const error = stepError(step);
  const failure = error && part(t("Error"), block(error, "pre.broken"));
  if (kind === "model" && Array.isArray(input?.messages)) {
    const reply = isRecord(output) ? { ...output, role: "assistant", content: output.text } : output;
    return [failure, output != null && part(t("Response"), messageView(reply)), requestView(input)];
  }
  const [given, got] = kind === "tool" ? [t("Arguments"), t("Result")] : [t("Input"), t("Output")];
  return [failure, input != null && valuePart(given, input), output != null && valuePart(got, output)];
}

/** @param {Json} input A model step's: its messages, tools and parameters, alike for every API. */
function requestView({ messages, tools, params }) {
  const [sent, offered] = [listOf(messages), listOf(tools)];
  const conversation = some(sent, 40, (shown) => shown.map(messageView));
  return h(
    "div.request",
    part(dotted(t("Request"), count(sent.length, "message")), conversation),
    offered.length > 0 && fold(t("{0} offered", count(offered.length, "tool")), () => offered.map(toolView)),
    isRecord(params) && Object.keys(params).length > 0 && fold(t("Parameters"), () => block(params)),
  );
}

/** @param {Json} tool */
function toolView(tool) {
  const title = [h("code", asText(tool?.name)), " ", clip(asText(tool?.description), 120)];
  return fold(title, () => block(tool));
}

/** @param {Json} message */
function messageView(message) {
  if (!isRecord(message)) return block(message);
  const content = h(
    "div",
    message.reasoning ? block(message.reasoning, "div.text.note") : null,
    message.content ? block(message.content, `div.text.${message.is_error ? "broken" : ""}`) : null,
    listOf(message.tool_calls).map((call) => block(callText(call?.name, call?.args), "div.text.code")),
    listOf(message.parts).length > 0 && block(message.parts),
  );
  return h("div.message", h("span.role", roleLabel(asText(message.role))), content);
}
