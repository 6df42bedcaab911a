// A case as a form. It changes only the keys that the person touches, so the rest stay as they were written.

import { fill, h } from "../../base/dom.js";
import { asText, isRecord } from "../../base/values.js";
import { t } from "../../base/words.js";
import { addButton } from "../../controls/buttons.js";
import { card } from "../../controls/content.js";
import { field, textArea, textInput } from "../../controls/fields.js";
import { checkRows } from "./checks.js";
import { placed, putKey, rowList, TOOL_NAMES } from "./rows.js";
import { scriptRows, stubRows } from "./stubs.js";
import { asList } from "./values.js";

const SHOWN = ["id", "description", "tags", "input", "turns", "script", "stubs", "expect"];

/**
 * @param {Json} value The case, which is changed in place.
 * @param {() => void} onChange
 */
export function caseForm(value, onChange) {
  const node = h("form.case-form.stack", { onsubmit: (/** @type {Event} */ event) => event.preventDefault() });
  /** @type {FormEvents} */
  const form = {
    changed: onChange,
    reshaped(focus) {
      draw();
      const input = focus && nearest(focus)?.querySelector("textarea, input");
      if (input instanceof HTMLElement) input.focus();
      onChange();
    },
  };

  function draw() {
    const others = Object.keys(value).filter((key) => !SHOWN.includes(key));
    const hasOwnScripts = asList(value.turns).some((turn) => turn?.script);
    fill(
      node,
      card({ title: t("About") }, about(value, form)),
      card({ title: t("Conversation") }, "turns" in value ? turnRows(value, form) : onlyMessage(value, form)),
      !hasOwnScripts &&
        card(
          { title: t("The model's replies"), note: t("In order. With none, the live model is asked.") },
          scriptRows(value, [], form),
        ),
      card(
        { title: t("Tool results"), note: t("A tool with a result here does not run for real.") },
        stubRows(value, form),
      ),
      card({ title: t("Checks"), note: t("The case passes when all of these hold.") }, checkRows(value, [], form)),
      others.length > 0 && h("p.note", t("Also set, and kept as it is: {0}. Change it as text.", others.join(", "))),
      h(
        "datalist",
        { id: TOOL_NAMES },
        toolNames(value).map((name) => h("option", name)),
      ),
    );
  }

  /** @param {KeyPath} path */
  function nearest(path) {
    const places = /** @type {HTMLElement[]} */ ([...node.querySelectorAll("[data-path]")]);
    return places.findLast((place) => `${path.join("/")}/`.startsWith(`${place.dataset.path}/`));
  }

  /**
   * Returns whether the problem has a place in the form.
   * @param {Tried["problem"]} problem
   */
  function showProblem(problem) {
    for (const old of node.querySelectorAll(".in-place")) old.remove();
    const place = problem?.path && nearest(problem.path);
    place?.append(h("p.problem.in-place", { role: "alert" }, problem?.text));
    return Boolean(place);
  }

  draw();
  return { node, showProblem, isValid: () => /** @type {HTMLFormElement} */ (node).reportValidity() };
}

/** @type {(value: Json, form: FormEvents) => HTMLElement} */
function about(value, form) {
  /** @type {(key: string, label: string, shown: string, hint: string, read?: (text: string) => Json) => Child} */
  const line = (key, label, shown, placeholder, read = (text) => text) => {
    /** @param {string} text */
    const set = (text) => {
      putKey(value, key, read(text));
      form.changed();
    };
    return placed([key], field(label, textInput(shown, set, { placeholder })));
  };
  const readTags = (/** @type {string} */ text) => text.split(/[,，]/).flatMap((tag) => tag.trim() || []);
  return h(
    "div.about",
    line("id", t("Name"), asText(value.id), t("Made from the first message")),
    line("description", t("Description"), asText(value.description), t("What this case is for")),
    line("tags", t("Tags"), asList(value.tags).join(", "), t("Separated by commas"), readTags),
  );
}

/** @type {(value: Json, form: FormEvents) => Child} */
function onlyMessage(value, form) {
  /** @param {string} text */
  const set = (text) => {
    value.input = text;
    form.changed();
  };
  const addTurn = () => {
    const entries = Object.entries(value);
    for (const [key] of entries) delete value[key];
    // In the place of `input`, so that the file reads in the same order.
    for (const [key, each] of entries) Object.assign(value, key === "input" ? { turns: [each, ""] } : { [key]: each });
    value.turns ??= [""];
    form.reshaped(["turns", value.turns.length - 1]);
  };
  return h(
    "div.form-rows",
    placed(["input"], field(t("The user says"), textArea(asText(value.input), set, { rows: 2 }))),
    h("div.line", addButton(t("Add a message"), addTurn)),
  );
}

/** @type {(value: Json, form: FormEvents) => HTMLElement} */
function turnRows(value, form) {
  /** @type {(written: Json, set: (turn: Json) => void, at: number) => Child} */
  const draw = (written, set, at) => {
    const turn = isRecord(written) ? written : { say: written };
    const path = ["turns", at];
    const store = () => set(Object.keys(turn).length === 1 && typeof turn.say === "string" ? turn.say : turn);
    /** @type {FormEvents} */
    const inner = {
      changed: store,
      reshaped(focus) {
        store();
        form.reshaped(focus);
      },
    };
    /** @param {string} text */
    const setSaid = (text) => {
      turn.say = text;
      store();
    };
    return h(
      "div.turn",
      field(t("Message {0}: the user says", at + 1), textArea(asText(turn.say), setSaid, { rows: 1 })),
      !value.script && [h("h3", t("The model's replies")), scriptRows(turn, path, inner)],
      [h("h3", t("Checks after this message")), checkRows(turn, path, inner)],
    );
  };
  return rowList({
    items: asList(value.turns),
    path: ["turns"],
    form,
    write: (items) => Object.assign(value, { turns: items }),
    draw,
    isOrdered: true,
    additions: [[t("Add a message"), () => ""]],
  });
}

/** @param {Json} value */
function toolNames(value) {
  const names = new Set();
  JSON.stringify(value, (key, each) => {
    if (["tool", "call", "called", "not_called"].includes(key) && typeof each === "string" && each) names.add(each);
    return each;
  });
  return [...names];
}
