// The parts of a form.

import { fill, h } from "../base/dom.js";
import { icon } from "./icons.js";

/** @typedef {(value: string) => void} OnInput */
/** @typedef {Record<string, Json>} Attributes */

let fieldsMade = 0;

/**
 * A control with its label, and under it a hint and a place for an error.
 * @param {Child} label
 * @param {HTMLElement} control
 * @param {{hint?: Child}} notes
 */
export function field(label, control, { hint } = {}) {
  fieldsMade += 1;
  control.id ||= `field-${fieldsMade}`;
  const node = h(
    "div.field",
    h("label", { for: control.id }, label),
    control,
    hint && h("p.note", hint),
    h("p.problem", { role: "alert" }),
  );
  setError(node, null);
  return node;
}

/**
 * @param {HTMLElement} node What `field` made.
 * @param {Child} error Null clears it.
 */
export function setError(node, error) {
  node.children[1].setAttribute("aria-invalid", String(Boolean(error)));
  fill(node.children[node.children.length - 1], error);
}

/**
 * @param {string} tag
 * @param {string} value
 * @param {OnInput} onInput
 * @param {Attributes} attributes
 */
function typedInto(tag, value, onInput, attributes) {
  const node = /** @type {HTMLInputElement & HTMLTextAreaElement} */ (h(tag, { spellcheck: "false", ...attributes }));
  // As a property, so that the text is given back exactly as it came.
  node.value = value;
  node.addEventListener("input", () => onInput(node.value));
  return node;
}

/** @type {(value: string, onInput: OnInput, attributes?: Attributes) => HTMLInputElement} */
export const textInput = (value, onInput, attributes) =>
  typedInto("input", value, onInput, { type: "text", ...attributes });

/** @type {(value: string, onInput: OnInput, attributes?: Attributes) => HTMLTextAreaElement} */
export const textArea = (value, onInput, attributes) =>
  typedInto("textarea", value, onInput, { rows: 3, ...attributes });

/** @param {Element} form What its first field holds is selected, so that typing replaces a suggestion. */
export function focusFirstField(form) {
  const first = /** @type {HTMLInputElement | null} */ (form.querySelector("input, textarea"));
  first?.focus();
  first?.select();
}

/**
 * @param {string} value
 * @param {OnInput} onInput
 * @param {string} placeholder
 */
export function searchBox(value, onInput, placeholder) {
  const input = textInput(value, onInput, { type: "search", placeholder, "aria-label": placeholder });
  return h("div.search", icon("search"), input);
}

/**
 * @param {string[][]} options Each is a value and its label.
 * @param {string | undefined} value
 * @param {OnInput} onChange
 * @param {Attributes} attributes
 */
export function select(options, value, onChange, attributes = {}) {
  const items = options.map(([each, label]) => h("option", { value: each, selected: each === value }, label));
  const node = /** @type {HTMLSelectElement} */ (h("select", attributes, items));
  node.addEventListener("change", () => onChange(options[node.selectedIndex][0]));
  return node;
}

/**
 * @param {Child} label
 * @param {boolean} checked
 * @param {(checked: boolean) => void} onChange
 */
export function checkbox(label, checked, onChange) {
  const box = /** @type {HTMLInputElement} */ (h("input", { type: "checkbox", checked }));
  box.addEventListener("change", () => onChange(box.checked));
  return h("label.checkbox", box, h("span", label));
}
