// A list of any length. Only the rows in sight are in the document.

import { fill, h } from "../base/dom.js";
import { mark } from "./marks.js";

const SPARE_ROWS = 3;
/** @type {Record<string, number>} */
const KEYS = { ArrowDown: 1, ArrowUp: -1, PageDown: 10, PageUp: -10, End: Infinity, Home: -Infinity };

let listsMade = 0;

/**
 * @template T
 * @param {object} options
 * @param {string} options.label
 * @param {number} [options.rowHeight]
 * @param {(item: T) => Child} options.drawRow
 * @param {(item: T, byClick: boolean) => void} options.onSelect Called for a click or a key, not for `select`.
 */
export function virtualList({ label, rowHeight = 56, drawRow, onSelect }) {
  listsMade += 1;
  const name = `list-${listsMade}`;
  const rows = h("div.rows");
  const node = h(
    "div.window",
    { role: "listbox", tabindex: 0, "aria-label": label, onscroll: redraw, onkeydown },
    rows,
  );
  /** @type {T[]} */
  let items = [];
  /** @type {T | undefined} */
  let selected;

  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    if (!Object.hasOwn(KEYS, event.key) || event.altKey) return;
    event.preventDefault();
    move(KEYS[event.key]);
  }

  /** @type {(item: T, at: number) => HTMLElement} */
  const row = (item, at) => {
    const attributes = {
      id: `${name}-${at}`,
      role: "option",
      "aria-selected": item === selected,
      "aria-posinset": at + 1,
      "aria-setsize": items.length,
      style: { top: `${at * rowHeight}px`, height: `${rowHeight}px` },
      onclick: () => choose(item, true),
    };
    return h("div.row", attributes, drawRow(item));
  };

  function redraw() {
    const first = Math.max(0, Math.floor(node.scrollTop / rowHeight) - SPARE_ROWS);
    const inSight = Math.ceil((node.clientHeight || innerHeight) / rowHeight) + 2 * SPARE_ROWS;
    const drawn = items.slice(first, first + inSight).map((item, offset) => row(item, first + offset));
    fill(rows, drawn);
  }

  /**
   * @param {T[]} all
   * @param {T} [item] The one to select.
   */
  function setItems(all, item) {
    items = all;
    rows.style.height = `${items.length * rowHeight}px`;
    if (item === undefined) redraw();
    else select(item);
  }

  /** @param {T | undefined} item */
  function select(item) {
    selected = item;
    const at = item === undefined ? -1 : items.indexOf(item);
    if (at >= 0) {
      const lowest = (at + 1) * rowHeight - node.clientHeight;
      node.scrollTop = Math.min(at * rowHeight, Math.max(node.scrollTop, lowest));
    }
    node.setAttribute("aria-activedescendant", at >= 0 ? `${name}-${at}` : "");
    redraw();
  }

  /** @type {(item: T, byClick: boolean) => void} */
  const choose = (item, byClick) => {
    select(item);
    onSelect(item, byClick);
  };

  /** @param {number} by */
  function move(by) {
    const from = selected === undefined ? -1 : items.indexOf(selected);
    if (items.length) choose(items[Math.max(0, Math.min(items.length - 1, from + by))], false);
  }

  new ResizeObserver(redraw).observe(node);
  return { node, setItems, select, move };
}

/** @param {{status: string, title: Child, aside?: Child, detail?: Child}} parts */
export function rowContent({ status, title, aside, detail }) {
  return [mark(status), h("span.name", title), h("span.note", aside), detail && h("span.note.why", detail)];
}
