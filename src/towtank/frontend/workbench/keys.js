// The keyboard: each view's shortcuts, `g` and a digit for a tab, and `?` for the list of them.

import { h } from "../base/dom.js";
import { navigate } from "../base/route.js";
import { t } from "../base/words.js";
import { kbd } from "../controls/marks.js";
import { dialog } from "../controls/overlays.js";

const TYPING = "input:not([type=checkbox], [type=radio]), textarea, select, [contenteditable]";

/**
 * @param {View[]} tabs
 * @param {() => Shortcut[]} shortcuts Those of the view that is shown.
 */
export function listenToKeys(tabs, shortcuts) {
  let previous = "";
  document.addEventListener("keydown", (event) => {
    if (isForAnother(event)) return;
    const tab = previous === "g" ? tabs[Number(event.key) - 1] : undefined;
    const shortcut = shortcuts().findLast(([key]) => key === event.key);
    previous = event.key;
    if (tab) navigate({ view: tab.name });
    else if (event.key === "?") showKeys(tabs, shortcuts());
    else if (shortcut) shortcut[2]();
    else return;
    event.preventDefault();
  });
}

/** @param {KeyboardEvent} event */
function isForAnother(event) {
  if (event.defaultPrevented || event.isComposing || event.ctrlKey || event.metaKey || event.altKey) return true;
  const target = event.target instanceof Element ? event.target : document.body;
  const presses = ["Enter", " "].includes(event.key) && target.closest("button, a, summary, input");
  return Boolean(presses || target.closest(TYPING) || document.querySelector("dialog[open]"));
}

/**
 * @param {View[]} tabs
 * @param {Shortcut[]} shortcuts
 */
export function showKeys(tabs, shortcuts) {
  const here = shortcuts.map(([key, label]) => [h("dt", kbd(key)), h("dd", label)]);
  const toTabs = tabs.map((tab, index) => [h("dt", kbd("g"), kbd(String(index + 1))), h("dd", tab.label())]);
  const content = h("div.sides", h("dl.keys", here, h("dt", kbd("?")), h("dd", t("Keyboard"))), h("dl.keys", toTabs));
  dialog({ title: t("Keyboard"), content });
}
