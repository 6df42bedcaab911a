// The page's language. English is written in place, and each folder's zh.json holds the Chinese for its phrases.

let spoken = "en";
/** @type {Record<string, string>} */
let chinese = {};

export const language = () => spoken;

/** @param {string} name */
export function setLanguage(name) {
  spoken = name;
  document.documentElement.lang = name === "zh" ? "zh-CN" : "en";
}

/** @param {Record<string, string>} phrases */
export function setPhrases(phrases) {
  chinese = phrases;
}

/**
 * A phrase of the page's own, with values in place of {0}, {1} and so on.
 * @param {string} phrase
 * @param {...(string | number)} values
 */
export function t(phrase, ...values) {
  const template = spoken === "zh" && Object.hasOwn(chinese, phrase) ? chinese[phrase] : phrase;
  return template.replace(/\{(\d)\}/g, (place, position) => String(values[position] ?? place));
}

/**
 * A key of Python's, such as "wrong_route", in words.
 * @param {string} key
 */
export const term = (key) => t(key.replaceAll("_", " "));

/**
 * As in "3 cases".
 * @param {number} amount
 * @param {string} noun
 */
export function count(amount, noun) {
  const digits = amount.toLocaleString("en");
  if (spoken === "zh") return t(`{0} ${noun}`, digits);
  return amount === 1 ? `1 ${noun}` : `${digits} ${noun}s`;
}

/**
 * @param {Json} value
 * @returns {value is {en: string, zh: string}}
 */
export const isBilingual = (value) => typeof value?.en === "string" && typeof value.zh === "string";

/**
 * One of towtank's sentences, in the page's language.
 * @param {Said | null | undefined} said
 */
export function say(said) {
  if (!isBilingual(said)) return said ?? "";
  return spoken === "zh" ? said.zh : said.en;
}
