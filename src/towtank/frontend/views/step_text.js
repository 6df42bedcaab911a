// A step in one line, and the icon of its kind.

import { h } from "../base/dom.js";
import { asText, isRecord, listOf } from "../base/values.js";
import { say, t } from "../base/words.js";
import { icon } from "../controls/icons.js";

/** @type {Record<string, string>} */
const ICONS = {
  user: "user",
  reply: "chat",
  aside: "chat",
  model: "spark",
  tool: "tool",
  http: "globe",
  route: "route",
  agent: "bot",
  state: "eye",
  unread: "alert",
};

/** @param {Step} step */
export function kindIcon({ kind }) {
  const known = Object.hasOwn(ICONS, kind) ? kind : "unread";
  return h(`span.kind.of-${known}`, { role: "img", "aria-label": t(kind), title: t(kind) }, icon(ICONS[known]));
}

/** @type {(step: Step) => string | undefined} towtank's own errors and names have a wording for each language. */
export const stepError = (step) => (step.error ? say(step.meta?.shown_error ?? step.error) : undefined);

/** @type {(step: Step) => string} */
export const stepName = (step) => say(step.meta?.shown_name ?? step.name);

/** @type {(step: Step) => string} */
export const toolResult = (step) => (step.kind === "tool" ? (stepError(step) ?? asText(step.output ?? "")) : "");

/**
 * @param {string} name
 * @param {Json} args
 */
export function callText(name, args) {
  if (!isRecord(args)) return `${name}(${asText(args ?? "")})`;
  const pairs = Object.entries(args).map(([key, value]) => `${key}=${JSON.stringify(value)}`);
  return `${name}(${pairs.join(", ")})`;
}

/**
 * @param {Step} step
 * @returns {string}
 */
export function stepSummary(step) {
  switch (step.kind) {
    case "tool":
      return callText(step.name ?? "", step.input);
    case "user":
      return asText(step.input);
    case "reply":
      return stepError(step) ?? asText(step.output);
    case "model":
      return stepError(step) ?? modelSummary(step);
    case "state":
      return step.output == null ? (step.name ?? "") : asText(step.output);
    case "agent":
      return step.input?.from ? `${asText(step.input.from)} → ${step.name}` : (step.name ?? "");
    default:
      return stepName(step) || asText(step.output);
  }
}

/** @param {Step} step */
function modelSummary({ output, name }) {
  const calls = listOf(output?.tool_calls).map((call) => call?.name);
  return calls.length ? `→ ${calls.join(", ")}` : asText(output?.text || name);
}
