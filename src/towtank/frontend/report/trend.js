// The same suites over stored runs: the pass rate, and each soft check.

import { h } from "../base/dom.js";
import { dotted, moment, percent, share } from "../base/format.js";
import { count, t } from "../base/words.js";
import { card } from "../controls/content.js";
import { badge } from "../controls/marks.js";
import { run } from "./store.js";

export function trendCard() {
  const points = run.trend;
  if (points.length < 2) return null;
  const softNames = [...new Set(points.flatMap((point) => Object.keys(point.soft)))];
  const hasOthers = points.some((point) => !point.same_cases);
  const note = dotted(count(points.length, "run"), hasOthers && t("a hollow point ran other cases"));
  const charts = [
    chart(t("Pass rate"), points, (point) => point.pass_rate),
    softNames.map((name) => chart([name, " ", badge(t("soft"))], points, (point) => point.soft[name])),
  ];
  return card({ name: "trend", title: t("Trend"), note }, h("div.charts", charts));
}

/**
 * @param {Child} title
 * @param {Json[]} points
 * @param {(point: Json) => number} rateOf
 */
function chart(title, points, rateOf) {
  const known = points.map((point, at) => ({ point, at, rate: rateOf(point) })).filter(({ rate }) => rate != null);
  const lowest = Math.min(...known.map(({ rate }) => rate));
  const floor = Math.min(0.9, Math.floor(lowest * 10) / 10);
  const x = (/** @type {number} */ at) => share(0.02 + (0.96 * at) / (points.length - 1));
  const y = (/** @type {number} */ rate) => share(0.08 + (0.84 * (1 - rate)) / (1 - floor));
  const rules = [1, floor].map((rate) => h("line.rule", { x1: 0, x2: "100%", y1: y(rate), y2: y(rate) }));
  const lines = known.slice(1).map((to, before) => {
    const from = known[before];
    return h("line", { x1: x(from.at), y1: y(from.rate), x2: x(to.at), y2: y(to.rate) });
  });
  const dots = known.map(({ point, at, rate }) => {
    const label = dotted(percent(rate), moment(point.started), count(point.cases, "case"), point.commit?.slice(0, 7));
    return h(`circle.${point.same_cases ? "" : "hollow"}`, { cx: x(at), cy: y(rate), r: 3 }, h("title", label));
  });
  const inWords = known.map(({ rate }) => percent(rate)).join(", ");
  const axis = h("div.axis.note", h("span", "100%"), h("span", percent(floor)));
  const latest = rateOf(points.at(-1));
  return h(
    "figure",
    h("figcaption", h("span", title), h("b", latest == null ? "–" : percent(latest))),
    h("div.plot", axis, h("svg", { role: "img", "aria-label": inWords }, rules, lines, dots)),
    h("div.dates.note", h("span", moment(points[0].started)), h("span", t("this run"))),
  );
}
