// Building the page. Every string goes in as a text node or an attribute, so nothing is ever parsed as markup.

import { isBilingual, say } from "./words.js";

const ACTIVE = /(?![\t\n])[\p{Cc}\p{Cs}\u2028-\u202e\u2066-\u2069\ufffe\uffff]/gu;
const SVG_TAGS = new Set(["svg", "path", "polyline", "circle", "line", "title"]);

/**
 * Spells out control characters and overrides of the writing direction, as the terminal report does.
 * @param {unknown} text
 */
function inert(text) {
  const spell = (/** @type {string} */ character) => {
    const code = character.charCodeAt(0).toString(16);
    return code.length > 2 ? `\\u${code}` : `\\x${code.padStart(2, "0")}`;
  };
  return String(text).replaceAll("\r\n", "\n").replace(ACTIVE, spell);
}

/**
 * An element, as in `h("a.chip", {href}, "text")`. The attributes may be left out.
 * @param {string} selector
 * @param {...(Child | Record<string, Json>)} content
 * @returns {HTMLElement}
 */
export function h(selector, ...content) {
  const [tag, ...classes] = selector.split(".");
  const made = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  const node = /** @type {HTMLElement} */ (made);
  /** @type {Json[]} */
  const children = content;
  if (children[0]?.constructor === Object && !isBilingual(children[0])) setAttributes(node, children.shift());
  node.classList.add(...classes.filter(Boolean));
  return fill(node, children);
}

/**
 * @param {HTMLElement} node
 * @param {Record<string, Json>} attributes
 */
function setAttributes(node, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null) continue;
    if (name === "style") Object.assign(node.style, value);
    else if (name.startsWith("on")) Object.assign(node, { [name]: value });
    else if (typeof value === "boolean" && !name.startsWith("aria-")) node.toggleAttribute(name, value);
    else node.setAttribute(name, inert(say(value)));
  }
}

/**
 * Replaces an element's content.
 * @template {Element} T
 * @param {T} node
 * @param {...Child} children
 */
export function fill(node, ...children) {
  node.replaceChildren();
  append(node, children);
  return node;
}

/**
 * @param {Element} node
 * @param {Child} child
 */
function append(node, child) {
  if (child == null || child === "" || typeof child === "boolean") return;
  if (child instanceof Node) node.append(child);
  else if (Array.isArray(child)) for (const each of child) append(node, each);
  else node.append(inert(isBilingual(child) ? say(child) : child));
}

/**
 * Scrolls a positioned container, and nothing around it, so that one of its children is in the middle.
 * @param {HTMLElement} container
 * @param {HTMLElement} child
 */
export function centre(container, child) {
  container.scrollTop = child.offsetTop - Math.max(0, container.clientHeight - child.offsetHeight) / 2;
}

/** Resolves once what has been built is on the screen. A hidden tab paints nothing, so there it does not wait. */
export function afterPaint() {
  return new Promise((resolve) => (document.hidden ? resolve(null) : requestAnimationFrame(() => setTimeout(resolve))));
}
