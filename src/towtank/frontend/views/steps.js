// A trace's timeline: a row for each step, and the chosen one in full.

import { centre, fill, h } from "../base/dom.js";
import { duration, share } from "../base/format.js";
import { clip, largest } from "../base/values.js";
import { t } from "../base/words.js";
import { iconButton } from "../controls/buttons.js";
import { card } from "../controls/content.js";
import { badge, mark } from "../controls/marks.js";
import { stepView } from "./inspector.js";
import { kindIcon, stepSummary } from "./step_text.js";

/** @type {Record<string, number>} */
const KEYS = { ArrowDown: 1, ArrowUp: -1 };

/**
 * @param {object} options
 * @param {Step[]} options.steps
 * @param {Verdict[]} [options.verdicts] Those that did not pass show at their steps.
 * @param {number | null} [options.blamed] The id of the step at which the trial first went wrong.
 * @param {(step: Step) => Child} [options.actions]
 * @param {(step: Step, isChosen: boolean) => void} [options.onStep] `isChosen` says that the reader asked for it.
 */
export function timeline({ steps, verdicts = [], blamed, actions, onStep }) {
  const failed = verdicts.filter((verdict) => verdict.status !== "pass");
  const verdictsAt = Map.groupBy(failed, (verdict) => verdict.step);
  /** @param {Step[]} all */
  const telling = (all) => {
    if (!keepsNoState(all)) return all;
    return all.filter(({ kind, id }) => kind !== "state" || id === blamed || verdicts.some(({ step }) => step === id));
  };
  steps = telling(steps);
  const strip = h("div.steps", { onkeydown });
  const inspector = h("div");
  const position = h("span.note.position", { role: "status" });
  /** @type {HTMLElement[]} */
  let rows = [];
  let current = 0;

  /** @param {Step} step */
  function statusAt({ id }) {
    const own = verdictsAt.get(id)?.find((verdict) => !verdict.soft);
    return own?.status ?? (id === blamed ? "fail" : undefined);
  }

  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    if (!Object.hasOwn(KEYS, event.key)) return;
    event.preventDefault();
    move(KEYS[event.key]);
  }

  /** @type {(at: number, isChosen: boolean, hadFocus?: boolean) => void} */
  const show = (at, isChosen, hadFocus = node.contains(document.activeElement)) => {
    const step = steps[at];
    if (!step) return;
    rows[current]?.removeAttribute("aria-current");
    rows[current]?.setAttribute("tabindex", "-1");
    current = at;
    rows[at].setAttribute("aria-current", "step");
    rows[at].tabIndex = 0;
    centre(strip, rows[at]);
    fill(position, `${at + 1} / ${steps.length}`);
    fill(inspector, stepView(step, { verdicts: verdictsAt.get(step.id), actions: actions?.(step) }));
    if (hadFocus && !stepper.contains(document.activeElement)) rows[at].focus({ preventScroll: true });
    onStep?.(step, isChosen);
  };

  /** @param {number} by */
  const move = (by) => show(current + by, true);

  /** @type {(id: number | null | undefined, isChosen?: boolean) => void} */
  const go = (id, isChosen = false) => {
    const at = steps.findIndex((step) => step.id === id);
    show(Math.max(0, at), isChosen);
  };

  function drawRows() {
    rows = stepRows(steps, statusAt, (at) => show(at, true));
    fill(strip, rows);
  }

  /** @param {Step[]} all The view follows the newest step, unless the reader has gone back to an earlier one. */
  function update(all) {
    const isFollowing = current >= steps.length - 1;
    const hadFocus = strip.contains(document.activeElement);
    steps = telling(all);
    drawRows();
    show(isFollowing ? steps.length - 1 : Math.min(current, steps.length - 1), false, hadFocus);
  }

  const previous = iconButton("left", t("Previous step"), () => move(-1));
  const next = iconButton("right", t("Next step"), () => move(1));
  const stepper = h("div.line", position, previous, next);
  const node = card({ name: "timeline", title: t("Timeline"), actions: stepper }, strip, inspector);
  drawRows();
  return { node, go, move, update };
}

/**
 * As a graph that has only messages. A state that was emptied says something, and so does a probe's or a node's.
 * @param {Step[]} steps
 */
function keepsNoState(steps) {
  const states = steps.filter((step) => step.kind === "state");
  return states.every((step) => JSON.stringify(step.output) === "{}" && !step.name && !step.error);
}

/**
 * @param {Step[]} steps
 * @param {(step: Step) => string | undefined} statusAt
 * @param {(at: number) => void} onChoose
 */
function stepRows(steps, statusAt, onChoose) {
  const span = largest(steps, (step) => step.end ?? step.start ?? 0);
  const hasSessions = new Set(steps.map((step) => step.session)).size > 1;
  const askedAt = new Map(steps.filter((step) => step.kind === "user").map((step) => [step.turn, step.start]));
  return steps.map((step, at) => {
    const status = statusAt(step);
    const isCall = step.kind === "tool" || step.kind === "http";
    // A reply's bar is all that its user waited.
    const start = (step.kind === "reply" ? askedAt.get(step.turn) : null) ?? step.start;
    const what = h(
      `span.what.${step.error ? "broken" : ""}.${isCall ? "code" : ""}`,
      hasSessions && step.session && badge(step.session),
      step.served_by === "fault" && badge(t("fault"), "unknown"),
      clip(stepSummary(step), 200),
    );
    return h(
      `button.step.${status ? "failing" : ""}.${at && step.kind === "user" ? "turn" : ""}`,
      { tabindex: -1, "data-kind": step.kind, onclick: () => onChoose(at) },
      status ? mark(status) : h("span.note", step.id),
      kindIcon(step),
      what,
      span > 0 && bar(start, step.kind === "user" ? null : step.end, span),
    );
  });
}

/**
 * @param {number | null | undefined} start
 * @param {number | null | undefined} end
 * @param {number} span The length of the whole trace.
 */
function bar(start, end, span) {
  if (start == null) return [h("span.track"), h("span.note")];
  const seconds = end == null ? null : end - start;
  const style = { left: share(start / span), width: share((seconds ?? 0) / span) };
  return [h("span.track", h("i", { style })), h("span.note", seconds !== null && duration(seconds))];
}
