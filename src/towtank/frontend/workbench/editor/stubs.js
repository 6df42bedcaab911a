// The rows of the form for what stands in for the model and the tools: scripted replies, and stubs.

import { h } from "../../base/dom.js";
import { t } from "../../base/words.js";
import { select, textArea } from "../../controls/fields.js";
import { advanced, callFields, hasOnly, isPlainCall, putKey, rowList } from "./rows.js";
import { asList, valueEditor } from "./values.js";

/** @typedef {(item: Json, set: (item: Json, isReshaped?: boolean) => void) => Child} DrawRow */

/**
 * @param {Json} owner A case or a turn.
 * @param {KeyPath} path The owner's.
 * @param {FormEvents} form
 */
export function scriptRows(owner, path, form) {
  return rowList({
    items: asList(owner.script),
    path: [...path, "script"],
    form,
    write: (items) => putKey(owner, "script", items),
    draw: replyRow,
    isOrdered: true,
    additions: [
      [t("Add a reply"), () => ""],
      [t("Add a tool call"), () => ({ call: { tool: "" } })],
    ],
  });
}

/** @type {DrawRow} */
function replyRow(reply, set) {
  const text = hasOnly(reply, ["text"]) ? reply.text : reply;
  if (typeof text === "string") {
    return [h("span.lead", t("Says")), textArea(text, set, { rows: 1, "aria-label": t("The model's reply") })];
  }
  const [only, ...others] = hasOnly(reply, ["call"]) ? asList(reply.call) : [];
  if (!isPlainCall(only) || others.length) return advanced(reply, set);
  const call = typeof only === "string" ? { tool: only } : { ...only };
  return [h("span.lead", t("Calls a tool")), callFields(call, () => set({ call }))];
}

/**
 * @param {Json} owner
 * @param {FormEvents} form
 */
export function stubRows(owner, form) {
  return rowList({
    items: asList(owner.stubs),
    path: ["stubs"],
    form,
    write: (items) => putKey(owner, "stubs", items),
    draw: stubRow,
    isOrdered: true,
    additions: [[t("Add a tool's result"), () => ({ tool: "", returns: "" })]],
  });
}

const outcomes = () => [
  ["", t("returns")],
  ["error", t("fails with an error")],
  ["timeout", t("times out")],
  ["lost_reply", t("works, but its answer is lost")],
];

/** @type {DrawRow} */
function stubRow(written, set) {
  const isKnown = isPlainCall(written, ["returns", "fault", "message", "raises", "on_call"]) && written.tool != null;
  const outcome = written?.fault ?? (written?.raises ? "error" : "");
  if (!isKnown || Array.isArray(written.on_call) || !outcomes().some(([name]) => name === outcome)) {
    return advanced(written, set);
  }
  const stub = { ...written };
  /** @param {string} fault */
  const choose = (fault) => {
    const { tool, args, on_call, returns = "" } = stub;
    const hasResult = fault === "" || fault === "lost_reply";
    set({ tool, args, on_call, fault: fault || undefined, returns: hasResult ? returns : undefined }, true);
  };
  const numbers = [...new Set([1, 2, 3, stub.on_call ?? 1])].map((each) => [String(each), t("on call {0}", each)]);
  const setNumber = (/** @type {string} */ number) => set(putKey(stub, "on_call", number && Number(number)));
  const setResult = (/** @type {Json} */ returns) => set(Object.assign(stub, { returns }));
  const setMessage = (/** @type {string} */ message) => set(putKey(stub, "message", message));
  const between = [
    select([["", t("always")], ...numbers], String(stub.on_call ?? ""), setNumber, { "aria-label": t("Which calls") }),
    select(outcomes(), outcome, choose, { "aria-label": t("What the tool does") }),
    stub.returns !== undefined && valueEditor(t("Result"), stub.returns, setResult),
    outcome === "error" && textArea(stub.message ?? "", setMessage, { rows: 1, "aria-label": t("The error's text") }),
  ];
  return callFields(stub, () => set(stub), { between, caption: t("Only for certain arguments") });
}
