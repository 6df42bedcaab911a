// Playing the model: a reply in words, or calls of the tools that it was offered.

import { fill, h } from "../../base/dom.js";
import { asText, firstLine, listOf } from "../../base/values.js";
import { t } from "../../base/words.js";
import { button } from "../../controls/buttons.js";
import { focusFirstField, select, textArea } from "../../controls/fields.js";
import { icon } from "../../controls/icons.js";
import { valueForm } from "./value_form.js";

/** @typedef {{name: string, part: FormPart}} Call */

/**
 * `read` gives the `text` and `calls` of a decision.
 * @param {CallQuestion} question
 * @param {Step} step
 * @returns {FormPart}
 */
export function modelForm({ tools = [], forced, structured, text = "", calls: before = [] }, step) {
  const choices = h("div.pills", { role: "group", "aria-label": t("What the model does") });
  const body = h("div.stack");
  const words = textArea(text, () => {}, { rows: 2, "aria-label": t("The model's reply") });
  const shaped = structured && valueForm(structured, t("The reply, in the form that the agent asks for"));
  const opening = before.length ? before : tools.filter((tool) => tool.name === forced);
  /** @type {Call[]} */
  let calls = opening.map(callOf);

  /** @param {Call[]} chosen */
  function choose(chosen) {
    calls = chosen;
    draw();
    focusFirstField(body);
  }

  function draw() {
    const ofTools = tools.map((tool) => {
      const isChosen = calls.some((call) => call.name === tool.name);
      return pill("tool", tool.name, isChosen, () => choose([callOf(tool)]), tool.description);
    });
    const inWords = pill("chat", t("Reply in words"), !calls.length, () => choose([]));
    fill(choices, inWords, ofTools);
    words.placeholder = calls.length ? t("Words beside the call (optional)") : t("Type the model's reply");
    words.rows = calls.length ? 1 : 2;
    if (calls.length) fill(body, calls.map(callView), h("div.beside", words, anotherCall()));
    else fill(body, shaped ? shaped.node : [words, quoteButton(step, words)]);
  }

  /** @param {Call} call */
  function callView(call) {
    const description = tools.find((tool) => tool.name === call.name)?.description;
    const remove = () => choose(calls.filter((other) => other !== call));
    const foot = h(
      "div.line",
      description && h("span.note", firstLine(description)),
      calls.length > 1 && h("div.actions", button(t("Remove this call"), remove, { kind: "ghost", small: true })),
    );
    return h("div.asked-call", call.part.node, foot);
  }

  function anotherCall() {
    const label = t("Add a parallel call");
    const add = (/** @type {string} */ name) =>
      choose([...calls, ...tools.filter((each) => each.name === name).map(callOf)]);
    return select([["", label], ...tools.map(({ name }) => [name, name])], "", add, { "aria-label": label });
  }

  function read() {
    if (calls.length) {
      const given = calls.map(({ name, part }) => ({ name, args: part.read() }));
      return given.some(({ args }) => args === undefined) ? undefined : { text: words.value, calls: given };
    }
    const reply = shaped ? shaped.read() : words.value;
    return reply === undefined ? undefined : { text: asText(reply) };
  }

  draw();
  return { node: h("div.stack", tools.length > 0 && choices, body), read };
}

/** @type {(call: {name: string, form: ValueForm}) => Call} */
const callOf = ({ name, form }) => ({ name, part: valueForm(form, t("Arguments of {0}", name)) });

/** @type {(name: string, label: string, isChosen: boolean, onclick: () => void, title?: string) => HTMLElement} */
const pill = (name, label, isChosen, onclick, title) =>
  h("button.pill", { type: "button", "aria-pressed": isChosen, onclick, title }, icon(name), label);

/** @type {(step: Step, words: HTMLTextAreaElement) => Child} */
function quoteButton(step, words) {
  const last = listOf(step.input?.messages).at(-1);
  const quote = () => {
    words.value += asText(last.content);
    words.focus();
  };
  return (
    last?.role === "tool" &&
    h("div", button(t("Quote the tool's result"), quote, { kind: "ghost", small: true, icon: "copy" }))
  );
}
