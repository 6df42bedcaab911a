// One talk: the conversation, and beside it the chosen step or both ways of a fork.

import { fill, h } from "../../base/dom.js";
import { dotted } from "../../base/format.js";
import { address, navigate } from "../../base/route.js";
import { asText } from "../../base/values.js";
import { t } from "../../base/words.js";
import { button, iconButton, tabs } from "../../controls/buttons.js";
import { block, callout, emptyState, fold } from "../../controls/content.js";
import { badge } from "../../controls/marks.js";
import { confirmed } from "../../controls/overlays.js";
import { conversation } from "../../views/conversation.js";
import { sideBySide } from "../../views/diff.js";
import { stepView } from "../../views/inspector.js";
import { faultLabel } from "../../views/names.js";
import { get, post } from "../server.js";
import { forkTalk } from "./actions.js";
import { dock } from "./dock.js";

/**
 * @param {string} id
 * @param {Scope} scope
 */
export async function sessionView(id, scope) {
  /** @type {{talk: Talk, original: {steps: Step[]} | null}} */
  const opened = await get("talk/open", { talk: id });
  const original = opened.original?.steps ?? [];
  let { talk } = opened;
  let pane = talk.forked_at ? "ways" : "step";
  /** The step that the reader has chosen. Until then, the side follows the latest call. */
  let chosen = 0;
  let drawnSide = "";

  const head = h("header.talk-head");
  const notices = h("div.notices");
  const side = h("div.talk-side");
  const below = dock(original);
  const forkButton = (/** @type {Step} */ step) =>
    Boolean(step.turn) && button(t("Fork here"), () => forkTalk(talk, step.id), { small: true, icon: "fork" });
  const chat = conversation({
    steps: [],
    showsModel: true,
    actions: forkButton,
    marks: (step) => marksOf(step, talk),
    onStep: (step) => choose(step.id),
  });

  /** @param {number} step */
  function choose(step) {
    if (!talk.trace.steps[step - 1]) return;
    [chosen, pane] = [step, "step"];
    chat.point(step);
    drawSide();
  }

  function shownStep() {
    const { steps } = talk.trace;
    return (
      steps[(chosen || talk.questions[0]?.step) - 1] ?? steps.findLast((step) => step.kind === "model") ?? steps.at(-1)
    );
  }

  function drawSide() {
    const step = shownStep();
    const now = JSON.stringify([pane, pane === "ways" ? talk.trace.steps : step, talk.printed]);
    if (now === drawnSide) return;
    drawnSide = now;
    const panes = [
      { value: "ways", label: t("Both ways") },
      { value: "step", label: t("Step") },
    ];
    const choosePane = (/** @type {string} */ value) => {
      pane = value;
      drawSide();
    };
    fill(
      side,
      original.length > 0 && tabs(panes, pane, choosePane),
      pane === "ways" ? bothWays(original, talk) : stepOrHint(step, forkButton),
      talk.printed && fold(t("Printed by the agent"), () => block(talk.printed)),
    );
  }

  /** @param {Talk} now */
  function update(now) {
    if (now.questions[0]?.step !== talk.questions[0]?.step) chosen = 0;
    talk = now;
    fill(head, heading(talk));
    fill(notices, noticesOf(talk));
    below.update(talk);
    chat.update(talk.trace.steps);
    drawSide();
  }

  // The dock grows and shrinks, and the latest line should stay in sight.
  const resizing = new ResizeObserver(() => chosen || chat.node.scrollTo(0, chat.node.scrollHeight));
  resizing.observe(chat.node);
  scope.onLeave(() => resizing.disconnect());
  update(talk);
  scope.watch(`talk/${id}`, update);
  scope.keys([
    ["j", t("Next step"), () => choose((shownStep()?.id ?? 0) + 1)],
    ["k", t("Previous step"), () => choose((shownStep()?.id ?? 0) - 1)],
    ["f", t("Fork here"), () => shownStep() && forkTalk(talk, shownStep().id)],
  ]);
  return h("div.talk-session", head, h("div.talk-chat", notices, chat.node, below.node), side);
}

/** @type {(original: Step[], talk: Talk) => HTMLElement} */
function bothWays(original, talk) {
  // A log may not show the model, and then there is nothing to lay beside the fork's model steps.
  const showsModel = original.some((step) => step.kind === "model");
  const finished = outline(talk.trace.steps, showsModel).filter((step) => step.end != null);
  return sideBySide(
    { title: t("The original"), steps: outline(original, showsModel) },
    { title: t("This fork"), steps: finished },
  );
}

/**
 * Without the model's words that a reply repeats, and without what a tool does inside, which a replay leaves out.
 * @type {(steps: Step[], showsModel: boolean) => Step[]}
 */
function outline(steps, showsModel) {
  /** @type {(step: Step | undefined) => boolean} */
  const isInTool = (step) => {
    const parent = step?.parent ? steps[step.parent - 1] : undefined;
    return Boolean(parent) && (parent?.kind === "tool" || isInTool(parent));
  };
  return steps.filter((step, at) => {
    const isRepeated = steps[at + 1]?.kind === "reply" && steps[at + 1].output === step.output?.text && !step.error;
    return !isInTool(step) && (step.kind !== "model" || (showsModel && !isRepeated));
  });
}

/** @type {(step: Step | undefined, actions: (step: Step) => Child) => HTMLElement} */
function stepOrHint(step, actions) {
  if (step) return stepView(step, { actions: actions(step) });
  const text = t(
    "Each model request and tool call appears as it happens. Choose one to read it in full, or to fork there.",
  );
  return emptyState({ icon: "eye", title: t("See what the agent does"), text });
}

/** @type {(step: Step, talk: Talk) => Child} */
function marksOf({ id, meta, end }, talk) {
  if (talk.questions.some((question) => question.step === id)) return badge(t("waits for you"), "unknown");
  if (end == null) return talk.state !== "ended" && badge(t("running"), "accent");
  const fault = meta?.fault && badge(faultLabel(asText(meta.fault)), "fail");
  if (meta?.allowed_write) return [fault, badge(t("ran for real"), "unknown")];
  if (meta?.given === "replay") return [fault, badge(t("replayed"))];
  return [fault, meta?.given === "person" && badge(t("by you"), "accent")];
}

/** @param {Talk} talk */
function noticesOf({ departures, warnings, unheld, is_remote: isRemote }) {
  return [
    unheld && callout("unknown", t("Tools that towtank cannot get in front of run for real in this talk.")),
    isRemote && !unheld && callout("", t("The agent is in another process. Only calls through the gateway can wait.")),
    departures.map(({ text, ends_replay: endsReplay }) => callout(endsReplay ? "fail" : "unknown", text)),
    warnings.map((text) => callout("unknown", text)),
  ];
}

/** @param {Talk} talk */
function heading(talk) {
  const { id, origin, state } = talk;
  const first = talk.trace.steps.find((step) => step.kind === "user" && step.turn);
  const isAnswered = talk.trace.steps.some((step) => step.kind === "reply" && step.turn);
  const save = () => navigate({ view: "cases", talk: id });
  const remove = async () => {
    const text = t("Its forks, and the cases that were saved from it, stay.");
    if (!(await confirmed({ title: t("Delete this talk?"), text, action: t("Delete"), danger: true }))) return;
    await post("talk/remove", { talk: id });
    navigate({ view: "talk" });
  };
  const model = talk.model === "live" ? t("live model") : t("you play the model");
  return [
    h(
      "div",
      h("h1", asText(first?.input ?? t("New talk"))),
      h("p.note", dotted(talk.suite, model), origin && [" · ", originLink(origin, talk.forked_at)]),
    ),
    h(
      "div.actions",
      iconButton("trash", t("Delete"), remove),
      state !== "ended" && button(t("End"), () => post("talk/end", { talk: id }), { icon: "stop" }),
      button(t("Save as a case"), save, {
        kind: state === "waiting" ? "" : "primary",
        icon: "save",
        disabled: !isAnswered,
      }),
    ),
  ];
}

/** @type {(origin: ForkOrigin, step: number | null) => HTMLElement} */
function originLink({ talk, ...origin }, step) {
  const href = address(talk ? { view: "talk", id: talk } : { view: "talk", ...origin });
  const source = origin.case || origin.log || t("an earlier talk");
  return h("a", { href }, step ? t("forked from {0} at step {1}", source, step) : t("goes on from {0}", source));
}
