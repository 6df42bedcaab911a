// What lies over the page: toasts and dialogs.

import { h } from "../base/dom.js";
import { t } from "../base/words.js";
import { button, iconButton } from "./buttons.js";
import { icon } from "./icons.js";

const TOAST_MS = 4000;
const toasts = h("div.toasts", { popover: "manual", role: "status" });

/**
 * A short notice. One of a failure stays until it is closed.
 * @param {Child} text
 * @param {string} tone
 */
export function toast(text, tone = "pass") {
  const isGood = tone === "pass" || tone === "accent";
  const close = iconButton("close", t("Close"), () => node.remove());
  const node = h(`div.toast.${tone}`, icon(isGood ? "check" : "alert"), h("span.text", text), close);
  toasts.append(node);
  // Shown anew, it lies over a dialog that has opened meanwhile.
  document.body.append(toasts);
  toasts.showPopover();
  if (isGood) setTimeout(() => node.remove(), TOAST_MS);
}

/**
 * Opens at once. Escape closes it, and the focus then returns to where it was.
 * @param {{title: string, content: Child, actions?: Child, onClose?: () => void}} parts
 */
export function dialog({ title, content, actions, onClose }) {
  const close = () => node.close();
  const onclose = () => {
    node.remove();
    onClose?.();
  };
  const made = h(
    "dialog.dialog",
    { "aria-label": title, onclose },
    h("h2", title),
    h("div.body.stack", content),
    actions && h("footer", actions),
    iconButton("close", t("Close"), close),
  );
  const node = /** @type {HTMLDialogElement} */ (made);
  document.body.append(node);
  node.showModal();
  return { node, close };
}

/**
 * @param {{title: string, text?: Child, action: string, danger?: boolean}} question
 * @returns {Promise<boolean>}
 */
export function confirmed({ title, text, action, danger }) {
  return new Promise((resolve) => {
    const agree = () => {
      resolve(true);
      close();
    };
    const actions = [
      button(t("Cancel"), () => close()),
      button(action, agree, { kind: danger ? "danger" : "primary" }),
    ];
    const { close } = dialog({ title, content: h("p.text", text), actions, onClose: () => resolve(false) });
  });
}
