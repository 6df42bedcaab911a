// A JSON value as fields to fill in, or as text for those who prefer it.

import { fill, h } from "../../base/dom.js";
import { asText, isRecord, parseJson } from "../../base/values.js";
import { t } from "../../base/words.js";
import { segments } from "../../controls/buttons.js";
import { field, select, setError, textArea, textInput } from "../../controls/fields.js";

const ignore = () => {};
const LEFT_OUT = Symbol("left out");

/**
 * @param {ValueForm} form
 * @param {Child} label
 * @returns {FormPart}
 */
export function valueForm({ value, fields }, label) {
  const hasFields = isRecord(value) && fields.length > 0;
  const body = h("div");
  /** @type {FormPart} */
  let part;

  /** @type {(mode: string, shown: Json) => void} */
  const show = (mode, shown) => {
    if (mode === "json") part = jsonPart(shown, label);
    else part = hasFields && isRecord(shown) ? fieldsPart(shown, fields) : textPart(shown, label);
    fill(body, part.node);
  };
  const switchTo = (/** @type {string} */ mode) => {
    const now = part.read();
    show(mode, now === undefined ? value : now);
  };

  const first = hasFields || typeof value === "string" ? "plain" : "json";
  const modes = [
    { value: "plain", label: hasFields ? t("Form") : t("Text") },
    { value: "json", label: "JSON" },
  ];
  show(first, value);
  const head = h("div.line", h("h4", label), h("div.actions", segments(modes, first, switchTo, t("Enter as"))));
  return { node: h("div.value-form", head, body), read: () => part.read() };
}

/** @type {(value: Json, label: Child) => FormPart} */
function textPart(value, label) {
  const area = textArea(asText(value), ignore, { rows: 2, "aria-label": label });
  return { node: area, read: () => area.value };
}

/** @type {(value: Json, label: Child) => FormPart} */
function jsonPart(value, label) {
  const area = textArea(JSON.stringify(value, null, 2), ignore, { class: "code", "aria-label": label });
  const node = field("", area);
  return { node, read: () => checked(node, () => readJson(area.value)) };
}

/** @type {(value: Json, fields: ValueField[]) => FormPart} */
function fieldsPart(value, fields) {
  const parts = fields.map((each) => fieldPart(each, valueAt(value, each.path)));
  const read = () => {
    const given = parts.map((part) => part.read());
    if (given.includes(undefined)) return undefined;
    return fields.reduce((whole, each, at) => withValue(whole, each.path, given[at]), value);
  };
  const nodes = parts.map((part) => part.node);
  return { node: h("div.form-fields", nodes), read };
}

/** @type {(spec: ValueField, value: Json) => FormPart} */
function fieldPart(spec, value) {
  const { control, read } = controlFor(spec, value);
  const label = [spec.path.join(" › "), !spec.required && h("span.note", ` ${t("optional")}`)];
  const node = field(label, control, { hint: spec.description });
  const isLeftOut = () => control.value === "" && !spec.required;
  return { node, read: () => checked(node, () => (isLeftOut() ? LEFT_OUT : read())) };
}

/**
 * @param {ValueField} spec
 * @param {Json} value
 * @returns {{control: HTMLElement & {value: string}, read: () => Json}}
 */
function controlFor(spec, value) {
  const isAbsent = value === undefined || (value === null && !spec.required);
  const choices = spec.enum ?? (spec.type === "boolean" ? [true, false] : null);
  if (choices) {
    const options = choices.map((choice) => [JSON.stringify(choice), asText(choice)]);
    const control = select(spec.required ? options : [["", "—"], ...options], JSON.stringify(value), ignore);
    return { control, read: () => parseJson(control.value) };
  }
  if (spec.type === "string") {
    const text = isAbsent ? "" : asText(value);
    const control = /\n|.{60}/.test(text) ? textArea(text, ignore, { rows: 2 }) : textInput(text, ignore);
    return { control, read: () => control.value };
  }
  if (spec.type === "number" || spec.type === "integer") {
    const control = textInput(isAbsent ? "" : asText(value), ignore, { inputmode: "decimal" });
    return { control, read: () => readNumber(control.value) };
  }
  if (Array.isArray(value) && value.length > 0 && value.every((item) => typeof item === "string")) {
    const control = textArea(value.join("\n"), ignore, { rows: 2, title: t("One on each line") });
    return { control, read: () => control.value.split("\n").filter(Boolean) };
  }
  const control = textArea(isAbsent ? "" : JSON.stringify(value), ignore, { rows: 1, class: "code" });
  return { control, read: () => readJson(control.value) };
}

/** @type {(node: HTMLElement, read: () => Json) => Json} */
function checked(node, read) {
  try {
    const value = read();
    setError(node, null);
    return value;
  } catch (error) {
    setError(node, /** @type {Error} */ (error).message);
    return undefined;
  }
}

/** @param {string} text */
function readNumber(text) {
  // A Chinese input method may give digits of full width.
  const digits = text.normalize("NFKC").trim();
  if (!/^-?\d+(\.\d+)?([eE][+-]?\d+)?$/.test(digits)) throw new Error(t("Write a number, such as 12.5."));
  return parseJson(digits.replace(/^(-?)0+(?=\d)/, "$1"));
}

/** @param {string} text */
function readJson(text) {
  try {
    return parseJson(text);
  } catch (error) {
    throw new Error(t("This is not JSON: {0}", /** @type {Error} */ (error).message));
  }
}

/** @type {(value: Json, path: string[]) => Json} */
const valueAt = (value, path) => path.reduce((holder, key) => holder?.[key], value);

/** @type {(holder: Json, path: string[], value: Json) => Json} */
function withValue(holder, [key, ...further], value) {
  if (value === LEFT_OUT && holder?.[key] == null) return holder;
  const inner = further.length ? withValue(holder?.[key], further, value) : value;
  return Object.fromEntries(Object.entries({ ...holder, [key]: inner }).filter(([, each]) => each !== LEFT_OUT));
}
