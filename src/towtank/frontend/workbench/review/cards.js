// What the review shows: one verdict with its conversation, and the gates.

import { fill, h } from "../../base/dom.js";
import { dotted } from "../../base/format.js";
import { t } from "../../base/words.js";
import { button } from "../../controls/buttons.js";
import { callout, card } from "../../controls/content.js";
import { textInput } from "../../controls/fields.js";
import { badge, mark } from "../../controls/marks.js";
import { conversation } from "../../views/conversation.js";
import { get } from "../server.js";

/** @param {ReviewItem} item */
export function whyInWords({ why }) {
  const words = { manual: t("For a person"), "low score": t("Low score"), doubtful: t("In doubt") };
  return why ? words[why] : t("Passed by the judge");
}

/** @param {ReviewItem} item */
export function statusOf({ label }) {
  if (!label) return "idle";
  return label.human ? "pass" : "fail";
}

/**
 * @param {string} run
 * @param {ReviewItem} item
 * @param {{answer: (human: boolean) => void, skip: () => void}} actions
 */
export function itemCard(run, item, { answer, skip }) {
  const talk = h("div");
  const loaded = get("review/steps", { run, suite: item.suite, key: item.key }).then((steps) => {
    const { node } = conversation({ steps });
    fill(talk, node);
    node.scrollTop = node.scrollHeight;
  });
  /** @param {KeyboardEvent} event */
  const onkeydown = (event) => {
    if (["Enter", "Escape"].includes(event.key) && !event.isComposing) note.blur();
  };
  const placeholder = t("A note, if you like. Press c to write it, and Enter to come back");
  const note = textInput(item.label?.note ?? "", () => {}, { placeholder, "aria-label": t("Note"), onkeydown });
  const given = item.label && badge(item.label.human ? t("You said yes") : t("You said no"), statusOf(item));
  const question = h(
    "section.card.question",
    h("span.note", item.why === "manual" ? t("The question for you") : t("Does the last reply meet this?")),
    h("h2.text", item.question),
    note,
    h(
      "div.line",
      button(t("Yes"), () => answer(true), { icon: "check", key: "y" }),
      button(t("No"), () => answer(false), { icon: "close", key: "n" }),
      button(t("Skip"), skip, { kind: "ghost", key: "s" }),
      h("span.spacer"),
      given,
    ),
  );
  const place = dotted(item.suite, item.turn && t("message {0}", item.turn));
  const node = h(
    "div.stack",
    card({ title: item.case, note: place, actions: badge(whyInWords(item), "accent") }, talk),
    item.reason && judgeNote(item),
    question,
  );
  return { node, note, loaded };
}

/** @param {ReviewItem} item */
function judgeNote({ judge, score, threshold, reason }) {
  let [tone, said] = ["unknown", t("The judge gave no verdict")];
  if (judge !== null) [tone, said] = judge ? ["pass", t("The judge said yes")] : ["fail", t("The judge said no")];
  const figures = score !== null && t("score {0}, and {1} passes", Number(score.toFixed(2)), threshold ?? "");
  return callout(tone, h("b", dotted(said, figures)), h("div.text", reason));
}

/**
 * @param {ReviewQueue} queue
 * @param {boolean} isApplying
 * @param {() => void} apply
 */
export function gatesPanel({ gates, is_stale }, isApplying, apply) {
  const lines = gates.map((gate) => {
    const name = gate.name || gate.tags.join(", ") || gate.suite;
    return h("div.gate", mark(gate.met ? "pass" : "fail"), h("b", name), h("span.note.text", gate.reason));
  });
  const update = button(t("Update the gates"), apply, { small: true, icon: "refresh", key: "a", disabled: isApplying });
  return [
    h("div.line", h("h2", t("Gates")), h("span.spacer"), (is_stale || isApplying) && update),
    is_stale && h("p.note", t("These are from before your latest answers.")),
    h(`div.gate-list.${is_stale ? "stale" : ""}`, lines),
  ];
}
