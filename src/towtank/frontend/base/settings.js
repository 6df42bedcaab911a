// The reader's language and theme, which outlast a reload.

import { language, setLanguage, setPhrases } from "./words.js";

/** @typedef {"localStorage" | "sessionStorage"} Shelf */

let redrawPage = () => {};

/**
 * @param {string} name
 * @param {Shelf} shelf
 */
export function remembered(name, shelf = "localStorage") {
  try {
    return window[shelf].getItem(`towtank.${name}`);
  } catch {
    return null; // A sandboxed frame has no storage.
  }
}

/**
 * @param {string} name
 * @param {string} value
 * @param {Shelf} shelf
 */
export function remember(name, value, shelf = "localStorage") {
  try {
    window[shelf].setItem(`towtank.${name}`, value);
  } catch {
    // The choice then lasts until the page is left.
  }
}

/**
 * The page's own `language` yields to a switch in this tab, but not to one on some earlier page.
 * @param {{phrases: Record<string, string>, language?: string | null, redraw: () => void}} page
 */
export function startPage({ phrases, language: given, redraw }) {
  const ofBrowser = navigator.language.startsWith("zh") ? "zh" : "en";
  setPhrases(phrases);
  setLanguage(remembered("language", "sessionStorage") ?? given ?? remembered("language") ?? ofBrowser);
  const theme = remembered("theme");
  if (theme) document.documentElement.dataset.theme = theme;
  redrawPage = redraw;
}

export function switchLanguage() {
  setLanguage(language() === "zh" ? "en" : "zh");
  remember("language", language());
  remember("language", language(), "sessionStorage");
  redrawPage();
}

export function isDark() {
  const { theme } = document.documentElement.dataset;
  return theme ? theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
}

export function switchTheme() {
  const theme = isDark() ? "light" : "dark";
  document.documentElement.dataset.theme = theme;
  remember("theme", theme);
}
