// Small things that are read at a glance: statuses, badges, meters and figures.

import { h } from "../base/dom.js";
import { share } from "../base/format.js";
import { t } from "../base/words.js";
import { icon } from "./icons.js";

/** @type {Record<string, string>} */
const ICONS = { pass: "check", fail: "close", error: "exclaim", unknown: "help" };

/**
 * A status as a shape and a colour, so that neither is needed alone.
 * @param {string} status A `Status`, "running" or "idle".
 */
export function mark(status) {
  const label = t(status);
  return h(
    `span.mark.${status}`,
    { role: "img", "aria-label": label, title: label },
    ICONS[status] && icon(ICONS[status]),
  );
}

/** @type {(text: Child, tone?: string) => HTMLElement} */
export const badge = (text, tone = "") => h(`span.chip.${tone}`, text);

/** @type {(key: string) => HTMLElement} */
export const kbd = (key) => h("kbd", key);

/** @type {(part: number, tone?: string) => HTMLElement} */
export const meter = (part, tone = "") => h(`span.meter.${tone}`, h("i", { style: { width: share(part) } }));

/** @param {number | null} part Null while the amount of work is not known. */
export function progress(part) {
  if (part === null) return h("div.progress.endless", { role: "progressbar" }, h("i"));
  const attributes = { role: "progressbar", "aria-valuenow": Math.round(100 * part) };
  return h("div.progress", attributes, h("i", { style: { width: share(part) } }));
}

/** @type {(label: Child, value: Child, note?: Child) => HTMLElement} */
export const figure = (label, value, note) =>
  h("div.figure", h("span.note", label), h("strong", value), h("span.note", note));
