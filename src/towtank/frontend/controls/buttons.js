// Buttons, tabs and segmented choices.

import { fill, h } from "../base/dom.js";
import { number } from "../base/format.js";
import { address } from "../base/route.js";
import { t } from "../base/words.js";
import { icon } from "./icons.js";
import { badge, kbd } from "./marks.js";

const COPIED_FOR_MS = 1500;

/**
 * @typedef {object} ButtonOptions
 * @property {"primary" | "ghost" | "danger" | ""} [kind]
 * @property {string} [icon]
 * @property {boolean} [small]
 * @property {boolean} [disabled]
 * @property {string} [title]
 * @property {string} [key] The key that does the same, shown beside the label.
 */

/**
 * @param {Child} label
 * @param {(event: MouseEvent) => unknown} onclick
 * @param {ButtonOptions} options
 */
export function button(label, onclick, { kind = "", icon: name, small, disabled, title, key } = {}) {
  const attributes = { type: "button", onclick, disabled, title, "aria-keyshortcuts": key };
  const hint = key && h("span", { "aria-hidden": true }, kbd(key));
  const node = h(`button.button.${kind}.${small ? "small" : ""}`, attributes, name && icon(name), label, hint);
  return /** @type {HTMLButtonElement} */ (node);
}

/**
 * @param {string} name
 * @param {string} label
 * @param {(event: MouseEvent) => unknown} onclick
 */
export function iconButton(name, label, onclick) {
  const node = h(
    "button.button.ghost.square",
    { type: "button", "aria-label": label, title: label, onclick },
    icon(name),
  );
  return /** @type {HTMLButtonElement} */ (node);
}

/** @type {(label: string, onclick: () => unknown) => HTMLButtonElement} */
export const addButton = (label, onclick) => button(label, onclick, { kind: "ghost", icon: "plus", small: true });

/** @type {(name: string, label: string, place: import("../base/route.js").Place) => HTMLElement} */
export const linkButton = (name, label, place) => h("a.button", { href: address(place) }, icon(name), label);

/**
 * @param {() => string} textOf
 * @param {() => void} onRefused Called where the clipboard is closed to the page.
 */
export function copyButton(textOf, onRefused) {
  const copy = async () => {
    try {
      await navigator.clipboard.writeText(textOf());
    } catch {
      return onRefused();
    }
    fill(node, icon("check"), t("Copied"));
    setTimeout(() => fill(node, icon("copy"), t("Copy")), COPIED_FOR_MS);
  };
  const node = button(t("Copy"), copy, { kind: "ghost", icon: "copy", small: true });
  return node;
}

/** @typedef {{value: string, label: Child, count?: number}} Choice */

/**
 * Buttons of which one is chosen. `state` is the attribute that says so.
 * @param {Choice[]} items
 * @param {string} current
 * @param {(value: Json) => void} onChoose
 * @param {{state: string, role?: string}} kind
 */
function choices(items, current, onChoose, { state, role }) {
  const buttons = items.map(({ value, label, count }, at) => {
    const onclick = () => {
      for (const each of buttons) each.setAttribute(state, String(each === buttons[at]));
      onChoose(value);
    };
    const attributes = { type: "button", role, [state]: value === current, onclick };
    return h("button", attributes, label, count !== undefined && badge(number(count)));
  });
  return buttons;
}

/** @type {(items: Choice[], current: string, onChoose: (value: Json) => void) => HTMLElement} */
export const tabs = (items, current, onChoose) =>
  h("div.tabs", { role: "tablist" }, choices(items, current, onChoose, { state: "aria-selected", role: "tab" }));

/** @type {(items: Choice[], current: string, onChoose: (value: Json) => void, label?: string) => HTMLElement} */
export const segments = (items, current, onChoose, label) =>
  h(
    "div.segments",
    { role: "group", "aria-label": label },
    choices(items, current, onChoose, { state: "aria-pressed" }),
  );
