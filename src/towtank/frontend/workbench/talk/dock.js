// What lies under the conversation: the place to type, the calls that wait, or how the talk ended.

import { fill, h } from "../../base/dom.js";
import { asText } from "../../base/values.js";
import { language, t } from "../../base/words.js";
import { button } from "../../controls/buttons.js";
import { focusFirstField, select, textArea } from "../../controls/fields.js";
import { mark } from "../../controls/marks.js";
import { confirmed } from "../../controls/overlays.js";
import { problemView } from "../problem.js";
import { latest, post } from "../server.js";
import { forkTalk, startTalk } from "./actions.js";
import { questionView } from "./question.js";

const MOST_OPENERS = 3;
const UNSEEN_AGENT = ["talk_agent_out_of_sight", "remote_writes_unheld"];
const UNSEEN_TOOL = ["tool_out_of_reach", "hosted_tool_would_run", "offered_tools_unknown", "fork_could_repeat_writes"];

/** What has been typed and not sent, by talk and turn. @type {Map<string, string>} */
const drafts = new Map();
/** The forms of the calls that wait, so that looking elsewhere keeps what is filled in. @type {Map<string, HTMLElement>} */
const forms = new Map();

/** @param {Step[]} original The steps of the trace that was forked. */
export function dock(original) {
  const node = h("div.dock");
  let shown = "";

  /** @param {Talk} talk */
  function update(talk) {
    const [question] = talk.questions;
    const now = [talk.state, question?.step, talk.questions.length, talk.problems.length].join();
    if (now === shown) return;
    shown = now;
    if (question) fill(node, waitingNote(talk), formOf(talk, question, original));
    else if (talk.state === "ready") fill(node, composer(talk, original));
    else if (talk.state === "ended") fill(node, ending(talk));
    else fill(node, h("div.line.busy", { role: "status" }, mark("running"), busyText(talk)));
    requestAnimationFrame(() => {
      if (document.activeElement?.matches("input, textarea, dialog *")) return;
      focusFirstField(node);
    });
  }

  return { node, update };
}

/** @type {(talk: Talk) => string} */
const busyText = ({ state }) => (state === "starting" ? t("Loading the agent…") : t("The agent is working…"));

/** @type {(talk: Talk) => Child} */
const waitingNote = ({ questions }) =>
  questions.length > 1 && h("p.note", t("{0} calls wait for you. This is the first.", questions.length));

/** @type {(talk: Talk, question: CallQuestion, original: Step[]) => HTMLElement} */
function formOf(talk, question, original) {
  const key = [talk.id, question.step, language()].join();
  const step = talk.trace.steps[question.step - 1];
  const form = forms.get(key) ?? questionView(talk.id, question, step, original[(question.original ?? 0) - 1]);
  forms.set(key, form);
  return form;
}

/** @type {(talk: Talk, original: Step[]) => Child} */
function composer(talk, original) {
  const turn = (talk.trace.steps.at(-1)?.turn ?? 0) + 1;
  const key = [talk.id, turn].join();
  const before = original.find((step) => step.kind === "user" && step.turn === turn);
  let agent = talk.agents[0] ?? "";

  const send = () => area.value.trim() && post("talk/say", { talk: talk.id, text: area.value, agent });
  const onkeydown = (/** @type {KeyboardEvent} */ event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    send();
  };
  const attributes = { rows: 1, onkeydown, placeholder: t("Say something as the user"), "aria-label": t("Message") };
  const area = textArea(drafts.get(key) ?? asText(before?.input ?? ""), (text) => drafts.set(key, text), attributes);
  const addressees = talk.agents.map((name) => [name, name || t("agent")]);
  const address = (/** @type {string} */ name) => {
    agent = name;
  };
  return [
    before && h("p.note", t("This is what the user said next in the original. Send it, or change it.")),
    !before && turn === 1 && openers(talk.suite, area),
    h(
      "div.composer",
      addressees.length > 1 && select(addressees, agent, address, { "aria-label": t("agent") }),
      area,
      button(t("Send"), send, { kind: "primary", icon: "send" }),
    ),
  ];
}

/** @type {(file: string, area: HTMLTextAreaElement) => Child} */
function openers(file, area) {
  /** @type {ListedSuite | undefined} */
  const suite = latest("suites")?.find((/** @type {ListedSuite} */ each) => each.file === file);
  const texts = [...new Set(suite?.cases.map((each) => each.input).filter(Boolean))].slice(0, MOST_OPENERS);
  const pills = texts.map((text) => {
    const onclick = () => {
      area.value = text;
      area.focus();
    };
    return h("button.pill", { type: "button", onclick }, h("span", text));
  });
  return pills.length > 0 && h("div.pills", pills);
}

/** @param {Talk} talk */
function ending(talk) {
  const hasSteps = talk.trace.steps.some((step) => step.turn);
  const origin = hasSteps ? { talk: talk.id } : talk.origin;
  const has = (/** @type {string[]} */ codes) => talk.problems.some(({ code }) => codes.includes(code));
  const isAgentUnseen = has(UNSEEN_AGENT);

  const goUnheld = async () => {
    const text = t("Its tools will run for real without asking, also in the steps that a fork plays again.");
    if (!(await confirmed({ title: t("Let the agent write?"), text, action: t("Let them run"), danger: true }))) return;
    await startTalk({ suite: talk.suite, model: isAgentUnseen ? "live" : talk.model, origin, unheld: true });
  };
  const play = () => startTalk({ suite: talk.suite, model: "played", origin });
  const again = () => (hasSteps ? forkTalk(talk) : startTalk({ suite: talk.suite, model: talk.model, origin }));
  const actions = [
    (isAgentUnseen || has(UNSEEN_TOOL)) && button(t("Talk anyway…"), goUnheld),
    talk.model === "live" && talk.problems.length > 0 && button(t("Play the model myself"), play),
    button(hasSteps ? t("Go on from here") : t("Try again"), again, { icon: "play" }),
  ];
  return [
    talk.problems.map((problem) => problemView(problem)),
    h("div.line", h("span.note", t("This talk has ended.")), h("div.actions", actions)),
  ];
}
