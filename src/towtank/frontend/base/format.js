// Numbers, times and costs as text.

import { language, t } from "./words.js";

/** One for all numbers, since making one takes long. */
const DIGITS = new Intl.NumberFormat("en");

/** @type {(value: number) => string} */
export const number = (value) => DIGITS.format(Number(value.toFixed(2)));

/**
 * Rounded down, so that a miss never reads as 100%.
 * @param {number} part
 */
export const percent = (part) => `${Math.floor(part * 1000 + 1e-9) / 10}%`;

/** @type {(part: number) => string} */
export const percentRoundedUp = (part) => `${Math.ceil(part * 1000 - 1e-9) / 10}%`;

/** @type {(interval: number[]) => string} */
export const intervalText = ([low, high]) => `${percent(low).slice(0, -1)}–${percentRoundedUp(high)}`;

/**
 * For a style.
 * @param {number} part
 */
export const share = (part) => `${100 * part}%`;

/** @type {(cost: number) => string} */
export const money = (cost) => (cost >= 1 ? cost.toFixed(2) : String(Number(cost.toPrecision(3))));

/** @type {(usage: Json) => number} */
export const tokensOf = (usage) => (usage?.input_tokens ?? 0) + (usage?.output_tokens ?? 0);

/** @type {(...parts: unknown[]) => string} */
export const dotted = (...parts) => parts.filter(Boolean).join(" · ");

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 0.001) return "<1 ms";
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 120) return `${Number(seconds.toPrecision(3))} s`;
  return `${Number((seconds / 60).toFixed(1))} min`;
}

/**
 * @param {string | null | undefined} iso
 * @param {"short" | "medium"} timeStyle
 */
export function moment(iso, timeStyle = "short") {
  return iso ? new Date(iso).toLocaleString(language(), { dateStyle: "medium", timeStyle }) : "";
}

/** @param {Json} usage */
export function usageText(usage) {
  if (!tokensOf(usage)) return "";
  const both = t("{0} tokens in, {1} out", number(usage.input_tokens ?? 0), number(usage.output_tokens ?? 0));
  return dotted(
    usage.estimated ? `≈ ${both}` : both,
    usage.cached_tokens && t("{0} cached", number(usage.cached_tokens)),
    usage.cost && t("cost {0}", money(usage.cost)),
  );
}
