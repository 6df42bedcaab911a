// One attempt at a trial: its verdicts, its conversation and its timeline.

import { h } from "../base/dom.js";
import { count, say, t } from "../base/words.js";
import { block, callout, card, commandLine, fold } from "../controls/content.js";
import { conversation } from "./conversation.js";
import { verdictList } from "./failure.js";
import { timeline } from "./steps.js";

/**
 * @param {object} options
 * @param {Attempt} options.attempt
 * @param {string} [options.again] The command that runs it again.
 * @param {number} [options.step] The step to open at. By default it is the one to blame.
 * @param {(step: Step) => Child} [options.actions]
 * @param {(step: Step, isChosen: boolean) => void} [options.onStep]
 * @param {Child} [options.extra] Shown under the checks.
 * @param {Child} [options.lead] Shown in place of the checks.
 */
export function trialView({ attempt, again, step, actions, onStep, extra, lead }) {
  const { steps } = attempt.trace;
  const blamed = attempt.failure?.step;
  const talk = conversation({ steps, onStep: ({ id }) => stepper.go(id, true) });
  const stepper = timeline({
    steps,
    verdicts: [...attempt.problems, ...attempt.checks],
    blamed,
    actions,
    onStep: (shown, isChosen) => {
      talk.point(shown.id);
      onStep?.(shown, isChosen);
    },
  });
  const scrollToStep = () => stepper.node.querySelector(".step[aria-current]")?.scrollIntoView({ block: "nearest" });

  /** @param {number} id */
  function go(id) {
    stepper.go(id, true);
    scrollToStep();
  }

  /** Nothing can be scrolled to before it is in the document. */
  function reveal() {
    stepper.go(step || blamed || steps.findLast(({ kind }) => kind === "model")?.id);
    if (step || blamed) scrollToStep();
  }

  const node = h(
    "div.stack",
    lead ?? checksCard(attempt, go),
    extra,
    steps.length > 0 &&
      h("div.story", card({ name: "conversation", title: t("Conversation") }, talk.node), stepper.node),
    attempt.output && card({ name: "printed", title: t("Printed by the agent") }, block(attempt.output)),
    again && commandLine(again),
  );
  return { node, go, move: stepper.move, reveal };
}

/**
 * @param {Attempt} attempt
 * @param {(id: number) => void} onStep
 */
function checksCard({ problems, checks, status, warnings }, onStep) {
  // A judge's reasons are worth reading whatever it decided.
  const isQuiet = (/** @type {Verdict} */ verdict) =>
    status !== "pass" && verdict.status === "pass" && !verdict.data?.judged;
  // A script that did not fit follows from whatever else went wrong, so it comes last.
  const verdicts = [...problems, ...checks].sort((a, b) => Number(a.check === "script") - Number(b.check === "script"));
  const [quiet, loud] = [verdicts.filter(isQuiet), verdicts.filter((verdict) => !isQuiet(verdict))];
  return card(
    { name: "checks", title: t("Checks"), note: verdicts.length === 0 && t("None") },
    verdictList(loud, { onStep }),
    warnings.map((warning) => callout("unknown", say(warning))),
    quiet.length > 0 && fold(t("{0} passed", count(quiet.length, "check")), () => verdictList(quiet, { onStep })),
  );
}
