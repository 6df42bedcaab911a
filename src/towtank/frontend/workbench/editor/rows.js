// What the lists of the form share: rows that can be added, moved and removed, and that know their place in the case.

import { h } from "../../base/dom.js";
import { isRecord } from "../../base/values.js";
import { t } from "../../base/words.js";
import { addButton, iconButton } from "../../controls/buttons.js";
import { textInput } from "../../controls/fields.js";
import { fieldsEditor, jsonInput } from "./values.js";

export const TOOL_NAMES = "case-tool-names";

/**
 * Marks an element as the place of an error about that part of the case.
 * @param {KeyPath} path
 * @param {HTMLElement} node
 */
export function placed(path, node) {
  node.dataset.path = path.join("/");
  return node;
}

/**
 * @param {object} list
 * @param {Json[]} list.items
 * @param {KeyPath} list.path
 * @param {FormEvents} list.form
 * @param {(items: Json[]) => void} list.write Puts the items in the case.
 * @param {(item: Json, set: (item: Json, isReshaped?: boolean) => void, at: number) => Child} list.draw
 * @param {[label: string, blank: () => Json][]} list.additions
 * @param {boolean} [list.isOrdered]
 */
export function rowList({ items, path, form, write, draw, additions, isOrdered }) {
  /** @type {(next: Json[], focus?: number) => void} */
  const reshape = (next, focus) => {
    write(next);
    form.reshaped(focus === undefined ? undefined : [...path, focus]);
  };

  /** @type {(item: Json, at: number) => HTMLElement} */
  const row = (item, at) => {
    /** @type {(next: Json, isReshaped?: boolean) => void} */
    const set = (next, isReshaped) => {
      items[at] = next;
      write(items);
      if (isReshaped) form.reshaped([...path, at]);
      else form.changed();
    };
    const moveUp = () => reshape(items.toSpliced(at - 1, 2, items[at], items[at - 1]), at - 1);
    const actions = h(
      "div.row-actions",
      isOrdered && at > 0 && iconButton("up", t("Move up"), moveUp),
      iconButton("trash", t("Remove"), () => reshape(items.toSpliced(at, 1))),
    );
    return placed([...path, at], h("div.form-row", h("div.parts", draw(item, set, at)), actions));
  };

  const adders = additions.map(([label, blank]) => addButton(label, () => reshape([...items, blank()], items.length)));
  return placed(path, h("div.form-rows", items.map(row), h("div.line", adders)));
}

/**
 * A copy with this key, or without it if the value is empty.
 * @param {Json} record
 * @param {string} key
 * @param {Json} value
 */
export function withKey(record, key, value) {
  return putKey({ ...record }, key, value);
}

/** @type {(record: Json, key: string, value: Json) => Json} */
export function putKey(record, key, value) {
  const isEmpty = value === undefined || value === "" || (typeof value === "object" && !Object.keys(value).length);
  if (isEmpty) delete record[key];
  else record[key] = value;
  return record;
}

/** @type {(value: Json, keys: string[]) => boolean} */
export const hasOnly = (value, keys) => isRecord(value) && Object.keys(value).every((key) => keys.includes(key));

/**
 * Whether `callFields` can show all of it.
 * @param {Json} call
 * @param {string[]} more The keys that the caller shows.
 */
export function isPlainCall(call, more = []) {
  if (typeof call === "string") return true;
  return hasOnly(call, ["tool", "args", ...more]) && typeof call.tool === "string" && isRecord(call.args ?? {});
}

/**
 * A tool's name and arguments. `call` is changed in place.
 * @param {{tool: string, args?: Json}} call
 * @param {() => void} onChange
 * @param {{between?: Child, caption?: string}} options The caption says what the arguments are for.
 */
export function callFields(call, onChange, { between, caption } = {}) {
  const adding = caption ?? t("Add an argument");
  /** @param {string} name */
  const setName = (name) => {
    call.tool = name;
    onChange();
  };
  /** @param {Json} args */
  const setArguments = (args) => {
    putKey(call, "args", args);
    onChange();
  };
  const attributes = { class: "code", list: TOOL_NAMES, placeholder: t("Tool"), "aria-label": t("Tool") };
  const args = fieldsEditor(call.args ?? {}, setArguments, adding);
  if (caption) args.dataset.caption = caption;
  return [textInput(call.tool, setName, attributes), between, args];
}

/**
 * For what the form has no fields for.
 * @param {Json} item
 * @param {(item: Json) => void} set
 */
export function advanced(item, set) {
  return [h("span.lead", t("Advanced")), jsonInput(t("Advanced"), item, false, set)];
}
