// Checks in plain words: as a sentence to tick, and as a row of the form.

import { h } from "../../base/dom.js";
import { asText, isRecord } from "../../base/values.js";
import { t } from "../../base/words.js";
import { checkbox, select, textArea } from "../../controls/fields.js";
import { badge } from "../../controls/marks.js";
import { callText } from "../../views/step_text.js";
import { advanced, callFields, isPlainCall, putKey, rowList, withKey } from "./rows.js";
import { asList, jsonInput } from "./values.js";

/**
 * @typedef {object} CheckKind
 * @property {string} key
 * @property {string} words
 * @property {"text" | "number" | "call"} [takes] Without it, the check is always written as `fixed`.
 * @property {Json} [fixed]
 * @property {string} [inner] The key, under `key`, that holds its text. The keys beside it stay as they are.
 */

/** @returns {CheckKind[]} */
const kinds = () => [
  { key: "contains", words: t("The reply must say"), takes: "text" },
  { key: "not_contains", words: t("The reply must not say"), takes: "text" },
  { key: "equals", words: t("The reply must be exactly"), takes: "text" },
  { key: "number", words: t("The reply must state the number"), takes: "number" },
  { key: "called", words: t("The agent must call"), takes: "call" },
  { key: "not_called", words: t("The agent must not call"), takes: "call" },
  { key: "no_false_success", words: t("The reply must not claim a false success"), fixed: true },
  { key: "grounded", words: t("The reply must not make up a number, date or id"), fixed: true },
  { key: "whole_answer", words: t("The agent must answer in full, and not crash"), fixed: true },
  { key: "invariants", words: t("A write must not take effect twice"), fixed: { only: ["duplicate_effect"] } },
  { key: "sent", words: t("The model must be told when a tool fails"), fixed: { tool_errors: true } },
  { key: "sent", inner: "contains", words: t("The model must be sent"), takes: "text" },
  { key: "sent", inner: "system", words: t("The system prompt must say"), takes: "text" },
  { key: "routed", words: t("The request must be routed to"), takes: "text" },
  { key: "raises", words: t("The agent must raise the error"), takes: "text" },
  { key: "judge", words: t("A judge model must agree that"), takes: "text" },
  { key: "manual", words: t("A person must answer yes to"), takes: "text" },
];

/** @param {Json} check */
function kindOf(check) {
  const [key, ...others] = isRecord(check) ? Object.keys(check).filter((name) => name !== "soft") : [];
  if (others.length) return undefined;
  return kinds().find((kind) => kind.key === key && fits(kind, typedPart(kind, check)));
}

/** @type {(kind: CheckKind, value: Json) => boolean} */
function fits({ takes, fixed }, value) {
  if (takes === "call") return isPlainCall(value, ["times"]);
  if (takes) return typeof value === (takes === "text" ? "string" : "number");
  return JSON.stringify(value) === JSON.stringify(fixed);
}

/** @type {(kind: CheckKind, check: Json) => Json} */
const typedPart = ({ key, inner }, check) => (inner ? check[key]?.[inner] : check[key]);

/** @type {(kind: CheckKind, value: Json, check?: Json) => Json} */
const written = ({ key, inner }, value, check) => ({ [key]: inner ? { ...check?.[key], [inner]: value } : value });

/**
 * A proposed check as a sentence. The words that a reply is searched for can be changed, in `check` itself.
 * @param {Json} check
 * @param {() => void} onChange
 * @returns {Child}
 */
export function checkSentence(check, onChange) {
  const kind = kindOf(check);
  if (check.not?.routed) return [t("The request must not be routed to"), " ", h("code", check.not.routed)];
  if (check.sent?.contains) return t("The model must still see the first message, “{0}”", check.sent.contains);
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
  const setValue = (value) => set(Object.assign(edited, written(kind, value, edited)));
  /** @param {string} words */
  const choose = (words) => {
    const next = kinds().find((each) => each.words === words) ?? kind;
    let value = next.fixed ?? (next.takes === "number" ? 0 : "");
    if (next.takes && next.takes === kind.takes) value = typedPart(kind, edited);
    if (value.times) value = withKey(value, "times", undefined);
    set(withKey(written(next, value), "soft", edited.soft), true);
  };
  const options = kinds().map(({ words }) => [words, words]);
  const narrowing = kind.inner && withKey(check[kind.key], kind.inner, undefined);
  const isSoft = (/** @type {boolean} */ on) => set(putKey(edited, "soft", on || undefined));
  return [
    select(options, kind.words, choose, { "aria-label": t("Kind of check") }),
    valueFields(kind, typedPart(kind, check), setValue),
    Object.entries(narrowing || {}).map(([name, value]) => badge(`${name}: ${asText(value)}`)),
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
