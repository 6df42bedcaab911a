// Saving what happened as a case: the conversation, beside the checks to tick.

import { fill, h } from "../../base/dom.js";
import { address } from "../../base/route.js";
import { count, say, t } from "../../base/words.js";
import { button, segments } from "../../controls/buttons.js";
import { callout, card } from "../../controls/content.js";
import { field, textInput } from "../../controls/fields.js";
import { badge } from "../../controls/marks.js";
import { conversation } from "../../views/conversation.js";
import { reasonView } from "../../views/reason.js";
import { problemView } from "../problem.js";
import { post } from "../server.js";
import { checkSentence } from "./checks.js";
import { afterSaving } from "./editor.js";
import { keep } from "./unsaved.js";
import { copyOf } from "./values.js";

/**
 * @param {Drafted} drafted It is changed in place.
 * @param {string} key The address under which it is kept while unsaved.
 */
export function draftView(drafted, key) {
  const { proposals, suite } = drafted;
  const talk = conversation({ steps: drafted.steps });
  const [outlook, messages] = [h("div.outlook", { role: "status" }), h("div.stack.messages")];
  /** @type {Map<Proposal, HTMLInputElement>} */
  const boxes = new Map();
  let isSaving = false;

  function onChange() {
    keep(key, drafted);
    for (const [proposal, box] of boxes) box.checked = proposal.ticked;
    fill(messages);
    fill(outlook, outlookOf(drafted));
  }

  /** @type {(proposal: Proposal, isTicked: boolean) => void} */
  function tick(proposal, isTicked) {
    for (const other of proposals) {
      if (isTicked && contradicts(proposal, other)) other.ticked = false;
    }
    proposal.ticked = isTicked;
    onChange();
  }

  /** @param {Proposal} proposal */
  function line(proposal) {
    const box = /** @type {HTMLInputElement} */ (h("input", { type: "checkbox", checked: proposal.ticked }));
    box.onchange = () => tick(proposal, box.checked);
    boxes.set(proposal, box);
    const words = h(
      "span.words",
      h(
        "span.sentence",
        checkSentence(proposal.check, () => tick(proposal, true)),
      ),
      proposal.kind === "suspect" && h("div.note", reasonView(whatWasFound(proposal.reason))),
    );
    const turn = proposal.turn !== null && badge(t("message {0}", proposal.turn + 1));
    return h("label.proposal", { onpointerenter: () => talk.point(proposal.step ?? 0) }, box, words, turn);
  }

  /** @type {(kind: Proposal["kind"], title: string, note: string) => Child} */
  function group(kind, title, note) {
    const own = proposals.filter((proposal) => proposal.kind === kind);
    return own.length > 0 && card({ name: kind, title, note }, own.map(line));
  }

  /** @param {boolean} runs */
  async function save(runs) {
    if (isSaving) return;
    isSaving = true;
    /** @type {Tried} */
    const { saved, ids, problem } = await post("cases/save", editOf(drafted)).finally(() => {
      isSaving = false;
    });
    fill(messages, problem && problemView(problem));
    if (!saved) return messages.scrollIntoView({ block: "center" });
    keep(key, null);
    await afterSaving(saved, ids, runs);
  }

  function openInForm() {
    const place = address({ view: "cases", file: suite, new: drafted.value.id || 1 });
    keep(place, editOf(drafted));
    keep(key, null);
    location.hash = place;
  }

  /** @param {string} id */
  const rename = (id) => {
    drafted.value.id = id;
    onChange();
  };
  /** @param {string} model */
  const chooseModel = (model) => {
    drafted.is_live = model === "live";
    onChange();
  };
  const models = [
    { value: "script", label: t("Repeat these replies") },
    { value: "live", label: t("Ask the live model") },
  ];
  const head = h(
    "header.editor-head",
    h("div.names", h("h1", t("Save as a case")), h("span.note", suite)),
    h(
      "div.actions",
      button(t("Open in the form"), openInForm, { kind: "ghost", icon: "edit" }),
      button(t("Save"), () => save(false), { icon: "save" }),
      button(t("Save and run"), () => save(true), { kind: "primary", icon: "play" }),
    ),
  );
  const settings = h(
    "div.stack",
    field(t("Name"), textInput(drafted.value.id, rename)),
    isScripted(drafted.value) &&
      field(t("The model"), segments(models, drafted.is_live ? "live" : "script", chooseModel, t("The model"))),
    outlook,
  );
  fill(outlook, outlookOf(drafted));
  return h(
    "main.page.case-draft",
    head,
    messages,
    h(
      "div.columns",
      h("div.stack.happened", card({ title: t("The case") }, settings), card({ title: t("What happened") }, talk.node)),
      h(
        "div.stack",
        group("suspect", t("This looks wrong"), t("Tick one to catch it. The case fails until it is fixed.")),
        group("keep", t("Keep it this way"), t("These held, and must go on holding.")),
        group("forbid", t("This was a mistake"), t("Tick what should have been true. The case then fails on it.")),
      ),
    ),
  );
}

/** @type {(one: Proposal, other: Proposal) => boolean} */
function contradicts(one, other) {
  if (limitsTool(one, other) || limitsTool(other, one)) return true;
  if (!one.about || one.about !== other.about) return false;
  const isNegative = (/** @type {Proposal} */ { check }) => Object.keys(check)[0].startsWith("not");
  const isAboutWords = "contains" in one.check || "not_contains" in one.check;
  const hasOtherWords = isAboutWords && Object.values(one.check)[0] !== Object.values(other.check)[0];
  return isNegative(one) !== isNegative(other) && !hasOtherWords;
}

/**
 * "Exactly once", said of a tool, rules out keeping each of its calls.
 * @type {(limit: Proposal, call: Proposal) => boolean}
 */
function limitsTool({ kind, check: { called } }, call) {
  const isLimit = kind === "forbid" && called?.times && !called.args;
  return Boolean(isLimit && call.check.called?.args && call.check.called.tool === called.tool);
}

/** @param {Json} value */
const isScripted = (value) => [value, ...(value.turns ?? [])].some((owner) => owner.script);

/**
 * What to expect of the first run.
 * @param {Drafted} drafted
 */
function outlookOf({ proposals, value, is_live }) {
  const ticked = proposals.filter((proposal) => proposal.ticked);
  const failing = ticked.filter((proposal) => proposal.kind !== "keep").length;
  const checks = count(ticked.length, "check");
  let [tone, verdict] = ["pass", t("{0} ticked. The case keeps what happened.", checks)];
  if (failing) [tone, verdict] = ["fail", t("{0} ticked. The case catches what happened, so it will fail.", checks)];
  if (!ticked.length) [tone, verdict] = ["unknown", t("Tick at least one check.")];
  let model = t("It needs no key, and tests the agent's own code. To test a prompt, ask the live model.");
  if (is_live) model = t("It needs the model's key. A tool that was not called here may run for real.");
  return callout(tone, h("b", verdict), isScripted(value) && h("p.note", model));
}

/**
 * @param {Drafted} drafted
 * @returns {Edit}
 */
function editOf({ suite, value: drafted, proposals, is_live }) {
  const value = copyOf(drafted);
  if (!value.id) delete value.id;
  for (const owner of is_live ? [value, ...(value.turns ?? [])] : []) delete owner.script;
  for (const { check, turn } of proposals.filter((proposal) => proposal.ticked)) {
    const owner = turn === null ? value : value.turns[turn];
    owner.expect = [...(owner.expect ?? []), copyOf(check)];
  }
  return { suite, file: suite, kind: "new", text: null, value };
}

/** @param {Said | undefined} reason Its first line is the expectation, which the proposal has said more plainly. */
function whatWasFound(reason) {
  const lines = say(reason).split("\n");
  return lines.length > 1 ? lines.slice(1) : lines;
}
