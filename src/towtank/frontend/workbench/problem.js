// Showing why something did not work.

import { h } from "../base/dom.js";
import { callout } from "../controls/content.js";

/**
 * @param {Problem} problem
 * @param {Child} [action]
 */
export function problemView(problem, action) {
  const place = problem.line ? `${problem.file}:${problem.line}` : problem.file;
  return callout("error", h("div.refused", place && h("code", place), h("div.text", problem.text), action));
}
