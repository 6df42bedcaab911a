// Typing a JSON value, such as a tool's arguments or result, without knowing JSON.

import { fill, h } from "../../base/dom.js";
import { asText, isRecord, parseJson } from "../../base/values.js";
import { t } from "../../base/words.js";
import { addButton, iconButton } from "../../controls/buttons.js";
import { select, textArea, textInput } from "../../controls/fields.js";

/** @typedef {(value: Json) => void} OnValue */

/** @type {(value: Json) => Json} */
export const copyOf = (value) => parseJson(JSON.stringify(value));

/**
 * A suite may write a list of one without its brackets.
 * @param {Json} value
 * @returns {Json[]}
 */
export function asList(value) {
  if (value == null) return [];
  return Array.isArray(value) ? value : [value];
}

/** @param {Json} value */
function kindOf(value) {
  if (typeof value === "string") return "text";
  if (typeof value === "number" || value?.rawJSON) return "number";
  return isRecord(value) ? "fields" : "json";
}

/**
 * @param {Json} value
 * @param {string} kind
 */
function converted(value, kind) {
  if (kind === "text") return asText(value);
  const read = typeof value === "string" ? parsed(value) : value;
  if (kind === "json") return read === undefined ? value : read;
  if (kindOf(read) === kind) return read;
  return kind === "number" ? 0 : {};
}

/** @param {string} text */
function parsed(text) {
  try {
    return parseJson(text);
  } catch {
    return undefined;
  }
}

/**
 * The value, and beside it its kind.
 * @param {string} label
 * @param {Json} value
 * @param {OnValue} onValue
 */
export function valueEditor(label, value, onValue) {
  let current = value;
  const control = h("div.control");
  /** @type {OnValue} */
  const set = (next) => {
    current = next;
    onValue(next);
  };
  /** @param {string} kind */
  function draw(kind) {
    if (kind === "fields") fill(control, fieldsEditor(current, set));
    else if (kind === "text") fill(control, textArea(current, set, { rows: 1, "aria-label": label }));
    else fill(control, jsonInput(label, current, kind === "number", set));
  }
  /** @param {string} kind */
  function change(kind) {
    set(converted(current, kind));
    draw(kind);
  }
  const kinds = [
    ["text", t("Text")],
    ["number", t("Number")],
    ["fields", t("Fields")],
    ["json", "JSON"],
  ];
  draw(kindOf(value));
  return h("div.value", control, select(kinds, kindOf(value), change, { "aria-label": t("Kind of {0}", label) }));
}

/**
 * While its text is no such value, it is invalid, and the form cannot be saved.
 * @param {string} label
 * @param {Json} value
 * @param {boolean} isNumber
 * @param {OnValue} onValue
 */
export function jsonInput(label, value, isNumber, onValue) {
  const problem = h("p.problem", { role: "alert" });
  /** @param {string} text */
  function onInput(text) {
    const read = parsed(text);
    const isSound = isNumber ? kindOf(read) === "number" : read !== undefined;
    const complaint = isNumber ? t("Type a number, such as 12.5.") : t("This is not JSON yet.");
    input.setCustomValidity(isSound ? "" : complaint);
    input.setAttribute("aria-invalid", String(!isSound));
    fill(problem, !isSound && complaint);
    if (isSound) onValue(read);
  }
  const input = textArea(JSON.stringify(value), onInput, { rows: 1, class: "code", "aria-label": label });
  return h("div.control", input, problem);
}

/**
 * Names with their values. A field without a name is left out.
 * @param {Record<string, Json>} record
 * @param {OnValue} onValue
 */
export function fieldsEditor(record, onValue, adding = t("Add a field")) {
  const pairs = Object.entries(record);
  const node = h("div.pairs");

  function report() {
    /** @type {NodeListOf<HTMLInputElement>} */
    const names = node.querySelectorAll(":scope > .pair > input");
    for (const input of names) {
      const isRepeated = input.value && pairs.filter(([name]) => name === input.value).length > 1;
      input.setCustomValidity(isRepeated ? t("Each field needs a name of its own.") : "");
    }
    onValue(Object.fromEntries(pairs.filter(([name]) => name)));
  }

  /** @type {(pair: [string, Json], at: number) => HTMLElement} */
  const row = (pair, at) => {
    /** @type {(place: number) => OnValue} */
    const setting = (place) => (value) => {
      pair[place] = value;
      report();
    };
    const remove = () => {
      pairs.splice(at, 1);
      draw();
      report();
    };
    return h(
      "div.pair",
      textInput(pair[0], setting(0), { placeholder: t("Name"), "aria-label": t("Name of the field") }),
      valueEditor(pair[0] || t("Value"), pair[1], setting(1)),
      iconButton("close", t("Remove"), remove),
    );
  };

  function add() {
    pairs.push(["", ""]);
    draw();
    node.children[pairs.length - 1].querySelector("input")?.focus();
  }

  function draw() {
    fill(node, pairs.map(row), addButton(adding, add));
  }

  draw();
  return node;
}
