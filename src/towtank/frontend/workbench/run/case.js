// One case of a stored run. A failure opens at its step.

import { fill, h } from "../../base/dom.js";
import { address, amendRoute, navigate, route } from "../../base/route.js";
import { unpool } from "../../base/values.js";
import { t } from "../../base/words.js";
import { button, segments } from "../../controls/buttons.js";
import { card } from "../../controls/content.js";
import { select } from "../../controls/fields.js";
import { mark } from "../../controls/marks.js";
import { promptChange } from "../../views/comparison.js";
import { sideBySide } from "../../views/diff.js";
import { trialView } from "../../views/trial.js";
import { problemView } from "../problem.js";
import { get, Refusal } from "../server.js";

const FORKABLE = ["model", "tool"];
const MOST_AS_BUTTONS = 10;

/**
 * The trial and the step come from the address, and are kept in it.
 * @param {{run: string, suite: string, case: string, baseline?: string}} which
 * @param {{isWritten?: boolean}} options A finding's trial has no case in a suite, so it cannot be forked or run again.
 */
export function storedCase(which, { isWritten = true } = {}) {
  const node = h("div.stack");
  /** @type {ReturnType<typeof trialView> | undefined} */
  let view;

  async function load() {
    try {
      const data = await get("runs/case", { ...which, trial: route().trial });
      draw(data, data.attempts.at(-1));
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      fill(node, problemView(error.problem));
    }
  }

  /** @type {(data: Json, attempt: Attempt) => void} */
  function draw(data, attempt) {
    unpool(attempt.trace);
    const trial = { ...which, baseline: null, file: which.suite, trial: attempt.number };
    /** @type {(label: string, icon: string, place: import("../../base/route.js").Place) => HTMLElement} */
    const offer = (label, icon, place) => button(label, () => navigate({ ...trial, ...place }), { icon, small: true });
    const offers = (/** @type {Step} */ step) => [
      FORKABLE.includes(step.kind) && offer(t("Fork here"), "fork", { view: "talk", step: step.id }),
      offer(t("Save as a case"), "save", { view: "cases" }),
    ];
    view = trialView({
      attempt,
      again: isWritten ? data.again : undefined,
      step: Number(route().step) || undefined,
      actions: (step) => isWritten && attempt === data.attempts.at(-1) && offers(step),
      onStep: (step, isChosen) => isChosen && amendRoute({ step: step.id }),
      extra: data.before && againstBaseline(data.before, attempt),
    });
    const attempts = data.attempts.map((/** @type {Attempt} */ _, /** @type {number} */ at) => ({
      value: String(at),
      label: t("attempt {0}", at + 1),
    }));
    const retries =
      attempts.length > 1 &&
      segments(attempts, String(data.attempts.indexOf(attempt)), (at) => draw(data, data.attempts[at]));
    const trials = data.trials.length > 1 && trialChoice(data.trials, attempt.number, chooseTrial);
    fill(
      node,
      data.description && h("p.text.note", data.description),
      (trials || retries) && h("div.line", trials, retries),
      attempt.checks.some(awaitsPerson) && h("div.line", reviewLink(which.run)),
      view.node,
    );
    view.reveal();
  }

  /** @param {string} trial */
  function chooseTrial(trial) {
    amendRoute({ trial, step: null });
    return load();
  }

  load();
  return { node, move: (/** @type {number} */ by) => view?.move(by) };
}

/** @type {(verdict: Verdict) => boolean} */
const awaitsPerson = ({ check, status }) => check === "manual" && status === "unknown";

/** @type {(run: string) => HTMLElement} */
const reviewLink = (run) => h("a.button.primary", { href: address({ view: "review", run }) }, t("Review this reply"));

/**
 * @param {{number: number, status: Status}[]} trials
 * @param {number} current
 * @param {(trial: string) => void} onChoose
 */
function trialChoice(trials, current, onChoose) {
  if (trials.length > MOST_AS_BUTTONS) {
    const options = trials.map(({ number, status }) => [String(number), `${t("trial {0}", number)} · ${t(status)}`]);
    return select(options, String(current), onChoose, { "aria-label": t("Trials") });
  }
  const items = trials.map(({ number, status }) => ({ value: String(number), label: [mark(status), ` ${number}`] }));
  return segments(items, String(current), onChoose, t("Trials"));
}

/**
 * @param {{status: Status, trace: Attempt["trace"], prompt_changes: Json[]}} before
 * @param {Attempt} attempt
 */
function againstBaseline(before, attempt) {
  unpool(before.trace);
  const earlier = { title: h("span.line", mark(before.status), t("Baseline")), steps: before.trace.steps };
  const later = { title: h("span.line", mark(attempt.status), t("This run")), steps: attempt.trace.steps };
  const prompts = before.prompt_changes.map((change) => promptChange(change, true));
  return card({ title: t("Against the baseline") }, prompts, sideBySide(earlier, later));
}
