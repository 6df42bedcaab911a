// Showing why something did not work.

import { h } from "../base/dom.js";
import { callout } from "../controls/content.js";
import { Refusal } from "./server.js";

/**
 * @param {Problem} problem
 * @param {Child} [action]
 */
export function problemView(problem, action) {
  const place = problem.line ? `${problem.file}:${problem.line}` : problem.file;
  return callout("error", h("div.refused", place && h("code", place), h("div.text", problem.text), action));
}

/**
 * What `draw` makes, or why the server refused.
 * @param {() => Promise<Child>} draw
 */
export async function orProblem(draw) {
  try {
    return await draw();
  } catch (error) {
    if (error instanceof Refusal) return problemView(error.problem);
    throw error;
  }
}
