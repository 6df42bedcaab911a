// The page's own words and numbers. English is written in place, and zh.json holds the Chinese for each phrase.

let language = "en";

function t(phrase, ...values) {
  const known = language === "zh" && Object.hasOwn(run.chinese, phrase);
  return (known ? run.chinese[phrase] : phrase).replace(/\{(\d)\}/g, (_, position) => values[position]);
}

const term = (key) => t(key.replaceAll("_", " "));
const number = (value) => (+value.toFixed(2)).toLocaleString("en");
const count = (n, noun) => (language === "zh" ? t(`{0} ${noun}`, number(n)) : `${number(n)} ${noun}${n === 1 ? "" : "s"}`);
// Rounded down, so that a miss never reads as 100%.
const percent = (part) => `${Math.floor(part * 1000 + 1e-9) / 10}%`;
const money = (cost) => (cost >= 1 ? cost.toFixed(2) : String(+cost.toPrecision(3)));
const tokensOf = (usage) => (usage?.input_tokens ?? 0) + (usage?.output_tokens ?? 0);

function duration(seconds) {
  if (seconds < 0.001) return "<1 ms";
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  return seconds < 120 ? `${+seconds.toPrecision(3)} s` : `${+(seconds / 60).toFixed(1)} min`;
}

function moment(iso) {
  return iso ? new Date(iso).toLocaleString(language, { dateStyle: "medium", timeStyle: "short" }) : "";
}

function usageText(usage) {
  if (!tokensOf(usage)) return "";
  const both = t("{0} tokens in, {1} out", number(usage.input_tokens ?? 0), number(usage.output_tokens ?? 0));
  const cached = usage.cached_tokens && t("{0} cached", number(usage.cached_tokens));
  return dotted(`${usage.estimated ? "≈ " : ""}${both}`, cached, usage.cost && t("cost {0}", money(usage.cost)));
}

const dotted = (...parts) => parts.filter(Boolean).join(" · ");
const subjectName = (subject) => subject.slice(subject.indexOf(":") + 1) || (subject === "test:" ? t("the test") : t("the agent"));
