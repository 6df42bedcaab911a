// What holds content: cards, folds, tables, blocks of text, and what stands in for content that is missing.

import { fill, h } from "../base/dom.js";
import { number } from "../base/format.js";
import { asText, clip } from "../base/values.js";
import { count, t } from "../base/words.js";
import { copyButton } from "./buttons.js";
import { icon } from "./icons.js";

const LONGEST_SHOWN = 4000;

/**
 * @param {{title: Child, name?: string, note?: Child, actions?: Child}} head `name` is a class for it.
 * @param {...Child} content
 */
export function card({ title, name = "", note, actions }, ...content) {
  const header = h("header", h("h2", title), note && h("span.note", note), actions && h("div.actions", actions));
  return h(`section.card.${name}`, header, content);
}

/**
 * The content is built when it is first opened.
 * @param {Child} title
 * @param {() => Child} content
 */
export function fold(title, content, open = false) {
  const build = () => {
    if (node.children.length === 1) node.append(h("div", content()));
  };
  const node = h("details", { open, ontoggle: build }, h("summary", icon("right"), h("span", title)));
  if (open) build();
  return node;
}

/**
 * The first `most` items, and a button for the rest.
 * @template T
 * @param {T[]} items
 * @param {number} most
 * @param {(shown: T[]) => Child} draw
 */
export function some(items, most, draw) {
  const node = h("div", draw(items.slice(0, most)));
  if (items.length > most) {
    node.append(h("button.more", { onclick: () => fill(node, draw(items)) }, t("Show all {0}", number(items.length))));
  }
  return node;
}

/**
 * The first cell of each row is its heading.
 * @param {Child[]} heads
 * @param {Child[][]} rows
 */
export function table(heads, rows, most = 12) {
  /** @type {(content: Child, column: number) => HTMLElement} */
  const cell = (content, column) => (column ? h("td", content) : h("th", { scope: "row" }, content));
  return some(rows, most, (shown) => {
    const headings = heads.map((head) => h("th", { scope: "col" }, head));
    const body = shown.map((row) => h("tr", row.map(cell)));
    return h("div.scroll", h("table", h("thead", h("tr", headings)), h("tbody", body)));
  });
}

/** @param {Child[][]} pairs Each is a name and a value. One without a value is left out. */
export function facts(pairs) {
  const items = pairs.filter(([, value]) => value).map(([name, value]) => [h("dt", name), h("dd", value)]);
  return h("dl.facts", items);
}

/**
 * Text or JSON. A long value shows its beginning until the rest is asked for.
 * @param {Json} value
 */
export function block(value, selector = "pre") {
  const text = asText(value, 2);
  const node = h(selector, clip(text, LONGEST_SHOWN));
  if (text.length > LONGEST_SHOWN) {
    const label = t("Show all {0}", count(text.length, "character"));
    node.append(h("button.more", { onclick: () => fill(node, text) }, label));
  }
  return node;
}

/**
 * Copies the whole value. Where the clipboard is closed to the page, it selects what shows the value instead.
 * @param {Json} value
 * @param {HTMLElement} shown
 */
export function copier(value, shown) {
  const text = asText(value, 2);
  const selectAll = () => getSelection()?.selectAllChildren(fill(shown, text));
  return copyButton(() => text, selectAll);
}

/** @param {string} command */
export function commandLine(command, label = t("Run it again")) {
  const code = h("code", command);
  return h("div.again", h("span.note", label), code, copier(command, code));
}

/** @type {(tone: string, ...content: Child[]) => HTMLElement} */
export const callout = (tone, ...content) => h(`div.callout.${tone}`, content);

/** @typedef {{title: Child, text?: Child, action?: Child, icon?: string}} State */

/** @param {State} state */
export function emptyState({ title, text, action, icon: name = "inbox" }) {
  return h("div.empty", h("span.emblem", icon(name)), h("h3", title), text && h("p.text", text), action);
}

/** @param {State} state */
export function errorState(state) {
  const node = emptyState({ icon: "alert", ...state });
  node.classList.add("fail");
  node.role = "alert";
  return node;
}
