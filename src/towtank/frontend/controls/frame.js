// The bar at the top of every page.

import { fill, h } from "../base/dom.js";
import { number } from "../base/format.js";
import { isDark, switchLanguage, switchTheme } from "../base/settings.js";
import { language, t } from "../base/words.js";
import { button, iconButton } from "./buttons.js";
import { icon } from "./icons.js";
import { badge } from "./marks.js";

/** @typedef {{label: string, href: string, icon?: string, count?: number, current?: boolean}} Tab */

/** @param {{tabs: Tab[], extra?: Child}} parts */
export function topBar({ tabs, extra }) {
  const brand = h("b.brand", h("span.logo", icon("tank")), h("span", "towtank"));
  return h("header.top", brand, h("nav", tabs.map(tab)), h("div.extra", extra), languageButton(), themeButton());
}

/** @param {Tab} parts */
function tab({ label, href, icon: name, count, current }) {
  const attributes = { href, "aria-current": current ? "page" : null };
  return h("a", attributes, name && icon(name), label, count ? [" ", badge(number(count))] : null);
}

function languageButton() {
  const onclick = () => {
    switchLanguage();
    // The page was drawn anew, and this button with it.
    document.getElementById("language")?.focus();
  };
  const [lang, name] = language() === "zh" ? ["en", "English"] : ["zh", "中文"];
  return Object.assign(button(name, onclick, { kind: "ghost" }), { id: "language", lang });
}

function themeButton() {
  const otherTheme = () => (isDark() ? "sun" : "moon");
  const node = iconButton(otherTheme(), t("Light or dark"), () => {
    switchTheme();
    fill(node, icon(otherTheme()));
  });
  return node;
}
