// Checks in plain words: as a sentence to tick, and as a row of the form.

import { h } from "../../base/dom.js";
import { asText, isRecord } from "../../base/values.js";
import { t } from "../../base/words.js";
import { checkbox, select, textArea } from "../../controls/fields.js";
import { callText } from "../../views/step_text.js";
import { advanced, callFields, isPlainCall, putKey, rowList, withKey } from "./rows.js";
import { asList, jsonInput } from "./values.js";

/**
 * @typedef {object} CheckKind
 * @property {string} key
 * @property {string} words
 * @property {"text" | "number" | "call"} [takes] Without it, the check is always written as `fixed`.
 * @property {Json} [fixed]
 */

/** @returns {CheckKind[]} */
const kinds = () => [
  { key: "contains", words: t("The reply says"), takes: "text" },
  { key: "not_contains", words: t("The reply never says"), takes: "text" },
  { key: "equals", words: t("The reply is exactly"), takes: "text" },
  { key: "number", words: t("The reply states the number"), takes: "number" },
  { key: "called", words: t("The agent calls"), takes: "call" },
  { key: "not_called", words: t("The agent never calls"), takes: "call" },
  { key: "no_false_success", words: t("The reply claims no success that did not happen"), fixed: true },
  { key: "grounded", words: t("The reply makes up no number, date or id"), fixed: true },
  { key: "whole_answer", words: t("The agent gives a whole answer, and does not crash"), fixed: true },
  { key: "invariants", words: t("No write takes effect twice"), fixed: { only: ["duplicate_effect"] } },
  { key: "sent", words: t("The model is told when a tool fails"), fixed: { tool_errors: true } },
  { key: "routed", words: t("The request is routed to"), takes: "text" },
  { key: "raises", words: t("The agent raises the error"), takes: "text" },
  { key: "judge", words: t("A judge model agrees that"), takes: "text" },
  { key: "manual", words: t("A person answers yes to"), takes: "text" },
];

/** @param {Json} check */
function kindOf(check) {
  const [key, ...others] = isRecord(check) ? Object.keys(check).filter((name) => name !== "soft") : [];
  const kind = kinds().find((each) => each.key === key);
  if (!kind || others.length) return undefined;
  const value = check[key];
  if (kind.takes === "call") return isPlainCall(value, ["times"]) ? kind : undefined;
  if (kind.takes) return typeof value === (kind.takes === "text" ? "string" : "number") ? kind : undefined;
  return JSON.stringify(value) === JSON.stringify(kind.fixed) ? kind : undefined;
}

/** @param {CheckKind} kind */
function blank({ key, takes, fixed }) {
  return { [key]: fixed ?? (takes === "number" ? 0 : "") };
}

/**
 * A proposed check as a sentence. The words that a reply is searched for can be changed, in `check` itself.
 * @param {Json} check
 * @param {() => void} onChange
 * @returns {Child}
 */
export function checkSentence(check, onChange) {
  const kind = kindOf(check);
  if (check.not?.routed) return [t("The request is not routed to"), " ", h("code", check.not.routed)];
  if (check.sent?.contains) return t("The model is still told the first message, “{0}”", check.sent.contains);
  if (!kind) return h("code", asText(check));
  const value = check[kind.key];
  if (!kind.takes) return kind.words;
  if (kind.key.endsWith("contains")) {
    /** @param {string} text */
    const set = (text) => {
      check[kind.key] = text;
      onChange();
    };
    return [kind.words, " ", textArea(value, set, { rows: 1, "aria-label": t("Words to look for") })];
  }
  const named = value.args ? callText(value.tool, value.args) : (value.tool ?? value);
  return [kind.words, " ", h("code", named), value.times === 1 && [" ", h("b", t("exactly once"))]];
}

/**
 * @param {Json} owner A case or a turn.
 * @param {KeyPath} path The owner's.
 * @param {FormEvents} form
 */
export function checkRows(owner, path, form) {
  return rowList({
    items: eachCheck(owner.expect),
    path: [...path, "expect"],
    form,
    write: (items) => putKey(owner, "expect", items),
    draw: checkRow,
    additions: [[t("Add a check"), () => ({ contains: "" })]],
  });
}

/** @param {Json} expect One mapping may hold several checks. */
function eachCheck(expect) {
  if (!isRecord(expect) || "soft" in expect || "probabilistic" in expect) return asList(expect);
  return Object.entries(expect).map(([key, value]) => ({ [key]: value }));
}

/** @type {(check: Json, set: (check: Json, isReshaped?: boolean) => void) => Child} */
function checkRow(check, set) {
  const kind = kindOf(check);
  if (!kind) return advanced(check, set);
  const edited = { ...check };
  /** @param {Json} value */
  const setValue = (value) => set(Object.assign(edited, { [kind.key]: value }));
  /** @param {string} key */
  const choose = (key) => {
    const next = kinds().find((each) => each.key === key) ?? kind;
    let carried = next.takes && next.takes === kind.takes ? edited[kind.key] : undefined;
    if (isRecord(carried)) carried = withKey(carried, "times", undefined);
    set(withKey(carried === undefined ? blank(next) : { [key]: carried }, "soft", edited.soft), true);
  };
  const options = kinds().map(({ key, words }) => [key, words]);
  const isSoft = (/** @type {boolean} */ on) => set(putKey(edited, "soft", on || undefined));
  return [
    select(options, kind.key, choose, { "aria-label": t("Kind of check") }),
    valueFields(kind, check[kind.key], setValue),
    h("span.soft", checkbox(t("Only warn"), Boolean(check.soft), isSoft)),
  ];
}

/** @type {(kind: CheckKind, value: Json, set: (value: Json) => void) => Child} */
function valueFields({ key, takes, words }, value, set) {
  if (takes === "text") return textArea(value, set, { rows: 1, "aria-label": words });
  if (takes === "number") return jsonInput(words, value, true, set);
  if (!takes) return null;
  const call = typeof value === "string" ? { tool: value } : { ...value };
  const report = () => set(Object.keys(call).length === 1 ? call.tool : call);
  const counts = [...new Set([1, 2, 3, call.times ?? 1])].map((times) => [
    String(times),
    times === 1 ? t("exactly once") : t("exactly {0} times", times),
  ]);
  /** @param {string} times */
  const setTimes = (times) => {
    putKey(call, "times", times && Number(times));
    report();
  };
  const options = [["", t("at least once")], ...counts];
  const between = key === "called" && select(options, asText(call.times), setTimes, { "aria-label": t("How often") });
  return callFields(call, report, { between });
}
