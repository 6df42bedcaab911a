// A case or a file as text, with line numbers and the error beside its line.

import { fill, h } from "../../base/dom.js";
import { textArea } from "../../controls/fields.js";

const LINE_HEIGHT = 20;

/**
 * @param {string} label
 * @param {string} text
 * @param {(text: string) => void} onChange
 */
export function textEditor(label, text, onChange) {
  const numbers = h("pre.numbers", { "aria-hidden": true });
  const marker = h("div.marker");
  /** @param {string} typed */
  const onInput = (typed) => {
    fit();
    onChange(typed);
  };
  const input = textArea(text, onInput, { wrap: "off", "aria-label": label, onkeydown: keepIndentation });

  function fit() {
    const lines = input.value.split("\n");
    fill(numbers, lines.map((_, at) => at + 1).join("\n"));
    input.style.height = `${(lines.length + 4) * LINE_HEIGHT}px`;
  }

  /** @param {KeyboardEvent} event */
  function keepIndentation(event) {
    if (event.key !== "Enter" || event.isComposing || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    const line = input.value.slice(0, input.selectionStart).split("\n").at(-1) ?? "";
    // Unlike setting the value, this can be undone.
    document.execCommand("insertText", false, `\n${line.match(/^ */)?.[0]}`);
  }

  /**
   * Returns whether the problem has a place in the text.
   * @param {Tried["problem"]} problem
   */
  function showProblem(problem) {
    const row = problem?.row;
    marker.hidden = !row;
    marker.style.top = `${((row ?? 1) - 1) * LINE_HEIGHT}px`;
    fill(marker, row ? h("p.problem.in-place", { role: "alert" }, problem.text) : null);
    return Boolean(row);
  }

  fit();
  showProblem(null);
  return { node: h("div.text-editor", numbers, input, marker), showProblem, isValid: () => true };
}
