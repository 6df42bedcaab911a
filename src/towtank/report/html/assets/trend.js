// The same suites over stored runs: the pass rate, and each soft check.

function trendCard() {
  const points = run.trend;
  if (points.length < 2) return null;
  const softNames = [...new Set(points.flatMap((point) => Object.keys(point.soft)))];
  const note = dotted(count(points.length, "run"), points.some((point) => !point.same_cases) && t("a hollow point ran other cases"));
  return card("trend", t("Trend"), note, h("div.charts",
    chart(t("Pass rate"), points, (point) => point.pass_rate),
    softNames.map((name) => chart([name, " ", h("span.chip", t("soft"))], points, (point) => point.soft[name]))));
}

function chart(title, points, valueOf) {
  const known = points.map((point, at) => ({ point, at, value: valueOf(point) })).filter(({ value }) => value != null);
  const floor = Math.min(0.9, Math.floor(Math.min(...known.map(({ value }) => value)) * 10) / 10);
  const x = ({ at }) => share(0.02 + (0.96 * at) / (points.length - 1));
  const y = ({ value }) => share(0.08 + (0.84 * (1 - value)) / (1 - floor));
  const label = ({ point, value }) => dotted(percent(value), moment(point.started), count(point.cases, "case"), point.commit?.slice(0, 7));
  const latest = valueOf(points.at(-1));
  return h("figure",
    h("figcaption", h("span", title), h("b", latest == null ? "–" : percent(latest))),
    h("div.plot",
      h("div.axis.note", h("span", "100%"), h("span", percent(floor))),
      h("svg", { role: "img", "aria-label": known.map(({ value }) => percent(value)).join(", ") },
        [1, floor].map((value) => h("line.rule", { x1: 0, x2: "100%", y1: y({ value }), y2: y({ value }) })),
        known.slice(1).map((to, at) => h("line", { x1: x(known[at]), y1: y(known[at]), x2: x(to), y2: y(to) })),
        known.map((each) => h(`circle.${each.point.same_cases ? "" : "hollow"}`, { cx: x(each), cy: y(each), r: 3.5 }, h("title", label(each)))))),
    h("div.dates.note", h("span", moment(points[0].started)), h("span", t("this run"))));
}
