// A call that waits for the person: a model's request, or a write.

import { fill, h } from "../../base/dom.js";
import { asText, clip } from "../../base/values.js";
import { t } from "../../base/words.js";
import { button } from "../../controls/buttons.js";
import { field, select, textInput } from "../../controls/fields.js";
import { badge } from "../../controls/marks.js";
import { faultLabel } from "../../views/names.js";
import { kindIcon, stepSummary } from "../../views/step_text.js";
import { post } from "../server.js";
import { modelForm } from "./model_form.js";
import { valueForm } from "./value_form.js";

/**
 * @param {string} talk
 * @param {CallQuestion} question
 * @param {Step} step
 * @param {Step | undefined} original
 */
export function questionView(talk, question, step, original) {
  const isModel = step.kind === "model";
  const answer = isModel ? modelForm(question, step) : resultForm(question, step);
  const message = textInput("", () => {}, { placeholder: t("Optional") });
  const messageField = field(t("The error's message"), message);
  const submit = button("", () => give(), { kind: "primary", icon: "send" });
  const submitLabel = submit.appendChild(h("span"));
  /** @type {CallQuestion["faults"][number] | undefined} */
  let fault;

  /** @param {string} name */
  function chooseFault(name) {
    fault = question.faults.find((each) => each.name === name);
    answer.node.hidden = Boolean(fault && !fault.needs_answer);
    messageField.hidden = name !== "error";
    const usual = isModel ? t("Answer as the model") : t("Give this result");
    fill(submitLabel, fault ? t("Inject the fault") : usual);
    for (const each of realButtons) each.hidden = answer.node.hidden;
  }

  /** @param {Json} decision */
  const send = (decision) =>
    post("talk/answer", { talk, step: step.id, decision: { fault: fault?.name, ...decision } });

  function give() {
    const given = answer.node.hidden ? { message: (!messageField.hidden && message.value) || null } : answer.read();
    return given && send(given);
  }

  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    const target = /** @type {HTMLElement} */ (event.target);
    const isTyping = target.matches("input, textarea:not(.code)") && !event.shiftKey;
    if (event.key !== "Enter" || event.isComposing || !(isTyping || event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    give();
  }

  const realButtons = question.can_be_real ? waysToRun(isModel, send) : [];
  const faults = [["", t("No fault")], ...question.faults.map(({ name }) => [name, faultLabel(name)])];
  const footer = h(
    "footer.line",
    select(faults, "", chooseFault, { "aria-label": t("Fault") }),
    h("div.actions", realButtons, submit),
  );
  chooseFault("");
  const attributes = { onkeydown, "aria-label": isModel ? t("The model's turn") : stepSummary(step) };
  const body = h("div.body.stack", head(question, step, original), answer.node, messageField);
  return h(`section.question.${isModel ? "accent" : "unknown"}`, attributes, body, footer);
}

/** @type {(isModel: boolean, send: (decision: Json) => unknown) => HTMLElement[]} */
function waysToRun(isModel, send) {
  if (isModel) return [button(t("Ask the live model"), () => send({ is_real: true }))];
  const title = t("Run it for real, now and for the rest of this talk");
  return [
    button(t("Always allow"), () => send({ is_real: true, is_lasting: true }), { kind: "ghost", title }),
    button(t("Run it for real"), () => send({ is_real: true })),
  ];
}

/** @type {(question: CallQuestion, step: Step, original: Step | undefined) => HTMLElement} */
function head(question, step, original) {
  const title =
    step.kind === "model" ? t("You are the model. What does it do?") : h("code", clip(stepSummary(step), 200));
  const line = h(
    "div.line",
    kindIcon(step),
    h("h3", title),
    question.is_fork && badge(t("The fork is here"), "accent"),
  );
  const notes = [];
  if (question.is_fork && original) notes.push(t("The original answer is filled in. Change it, or choose a fault."));
  else if (step.kind !== "model" && !question.can_be_real) notes.push(t("It is stubbed, and no stub fits this call."));
  else if (question.may_only_read)
    notes.push(t("The suite does not say that this tool only reads, so it has not run."));
  else if (step.kind !== "model") notes.push(t("This call may change something, so it has not run."));
  if (step.kind !== "model" && original && (original.served_by ?? "live") === "live") {
    notes.push(t("In the original it ran for real."));
  }
  return h("header", line, notes.length > 0 && h("p.note", notes.join(" ")));
}

/** @type {(question: CallQuestion, step: Step) => FormPart} */
function resultForm({ results = [] }, step) {
  const holder = h("div");
  const status = textInput("200", () => {}, { type: "number", min: 200, max: 599 });
  /** @type {FormPart} */
  let part;
  const use = (/** @type {ValueForm} */ form) => {
    part = valueForm(form, t("Result"));
    fill(holder, part.node);
  };
  const suggestions = results.map((form) =>
    h("button.pill", { type: "button", onclick: () => use(form) }, clip(asText(form.value), 40)),
  );
  const read = () => {
    const result = part.read();
    return result === undefined ? undefined : { result, status: step.kind === "http" ? Number(status.value) : null };
  };
  use(results[0]);
  const node = h(
    "div.stack",
    step.kind === "http" && field(t("HTTP status"), status),
    holder,
    results.length > 1 && h("div.pills", suggestions),
  );
  return { node, read };
}
