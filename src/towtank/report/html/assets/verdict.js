// The top of the overview: the verdict, its figures and the gates.

const inFull = (part) => `${+(100 * part).toPrecision(12)}%`;
// The label, the sign, how the value is shown, and how the limit is if that differs.
const CONDITIONS = {
  pass_rate: ["Pass rate", "≥", percent, inFull],
  lower_bound: ["Lower bound", "≥", percent, inFull],
  tool_success: ["Tool success", "≥", percent, inFull],
  fallback_rate: ["Fallback rate", "≤", (part) => `${Math.ceil(part * 1000 - 1e-9) / 10}%`, inFull],
  unreviewed_low_scores: ["Unreviewed low scores", "≤", number],
  latency: ["Latency", "≤", duration],
  cost: ["Cost", "≤", money],
  no_regression: ["Regressed", "≤", number],
};

function verdictHead() {
  const status = run.passed ? "pass" : "fail";
  const { started, git_commit: commit } = run.provenance;
  const shard = run.provenance.options?.shard;
  const regressed = run.comparison?.regressed.length;
  return h("header.verdict",
    h("div", h("h1", mark(status), run.passed ? t("Passed") : t("Failed"),
      shard && h("span.chip", t("shard {0}", shard)),
      regressed > 0 && h("span.chip.fail", t("{0} regressed", count(regressed, "case")))),
      h("p.note", dotted(run.title, moment(started), commit?.slice(0, 7), run.duration && duration(run.duration)))),
    h("div.figures", run.findings ? findingFigures() : runFigures(run.summary)),
    !run.findings && tally(run.summary));
}

function runFigures({ pass_rate: rate, pass_rate_interval: interval, latency, usage, ...summary }) {
  const repeats = Object.keys(summary.pass_hat_k).length;
  return [
    figure(t("Pass rate"), percent(rate), t("95% interval {0}", intervalText(interval))),
    figure(t("Cases"), number(summary.cases), count(summary.trials, "trial")),
    repeats > 1 && figure(`pass^${repeats}`, percent(summary.pass_hat_k[repeats]), t("all {0} trials pass", repeats)),
    latency.p50 != null && figure(t("Median time"), duration(latency.p50), latency.p95 != null && `p95 ${duration(latency.p95)}`),
    tokensOf(usage) > 0 && figure(t("Tokens"), tokensOf(usage).toLocaleString(language, { notation: "compact" }),
      dotted(usage.cost && t("cost {0}", money(usage.cost)), usage.estimated && t("estimated"))),
  ];
}

function findingFigures() {
  const { tried, findings, interrupted } = run.findings;
  const accepted = sum(findings, (finding) => +finding.accepted);
  const fresh = sum(findings, (finding) => +!(finding.accepted || finding.default));
  return [
    figure(t("Tried"), number(tried), interrupted && t("interrupted")),
    figure(t("New findings"), number(fresh), accepted > 0 && t("{0} accepted", accepted)),
  ];
}

const intervalText = ([low, high]) => `${percent(low).slice(0, -1)}–${Math.ceil(high * 1000 - 1e-9) / 10}%`;

function tally(summary) {
  const present = ["pass", "fail", "error", "unknown"].filter((status) => summary[status]);
  const link = (status, n) => h(`a.${status}`, { href: address({ status }) }, h("b", number(n)), ` ${t(status)}`);
  const broken = run.provenance.options?.log?.broken_lines;
  return h("div.tally",
    h("div.bar", present.map((status) => h(`i.${status}`, { style: { flex: summary[status] } }))),
    h("div.line", h("span.note", t("Cases")), present.map((status) => link(status, summary[status])),
      summary.flaky.length > 0 && link("flaky", summary.flaky.length),
      summary.trials_not_run > 0 && h("span.chip.unknown", t("{0} did not run", count(summary.trials_not_run, "trial"))),
      broken > 0 && h("span.chip.unknown", t("{0} of the log skipped", count(broken, "broken line")))));
}

function gatesCard() {
  if (!run.cases.length) return h("p.empty", t("This run has no cases, so it shows nothing."));
  const waiting = run.gates_wait && t("Gates are not checked on a shard: towtank merge checks them.");
  const hasSuites = new Set(run.gates.map((gate) => gate.suite)).size > 1;
  const item = (gate) => {
    const isAlone = !waiting && run.gates.every((other) => other === gate || other.suite !== gate.suite);
    const name = gate.name || (gate.implicit && !isAlone ? t("Other cases") : gate.tags.join(", ") || (hasSuites ? gate.suite : t("All cases")));
    const filters = { in: hasSuites && gate.suite, tag: gate.tags.length === 1 && gate.tags[0] };
    const needsWords = !gate.conditions.length || (!gate.met && !gate.conditions.every(isToldByFigures));
    return h("li", mark(gate.met ? "pass" : "fail"), h("div",
      h("div", h("b", filterLink(filters, name)), " ", h("span.note", dotted(count(gate.cases, "case"), hasSuites && name !== gate.suite && gate.suite))),
      h("div", h("div.conditions", gate.conditions.map(conditionText)), needsWords && block(gate.reason, "p.text.note"))));
  };
  const met = sum(run.gates, (gate) => +gate.met);
  return card("gates", t("Gates"), waiting || t("{0} of {1} met", met, run.gates.length),
    some(run.gates.toSorted((a, b) => a.met - b.met), 8, (gates) => h("ul.verdicts", gates.map(item))),
    run.searches?.map(({ title, passed, text }) => fold(title, () => block(text), !passed)));
}

const isToldByFigures = ({ key, met, value }) => met || !CONDITIONS[key.split(".")[0]] || (key === "pass_rate" && value != null);

function conditionText({ key, met, value, limit, reason }) {
  const [name, percentile] = key.split(".");
  // Under `no_regression: significant` the value is a p-value, and no count of cases.
  if (!CONDITIONS[name] || (name === "no_regression" && limit > 0)) return h("span", reason);
  const [label, sign, show, showLimit = show] = CONDITIONS[name];
  return h("span", { title: reason }, t(label), percentile && ` ${percentile}`, " ",
    h(`b.${met ? "" : value == null ? "toned.unknown" : "worse"}`, value == null ? t("unknown") : show(value)), " ", h("span.note", t("needs {0}", `${sign} ${showLimit(limit)}`)));
}

function provenanceFold() {
  const { options = {}, environments, ...rest } = run.provenance;
  const given = Object.entries(options).filter(([, value]) => value && value.length !== 0);
  return fold(t("About this run"), () =>
    facts([["id", run.id], ...Object.entries(rest), ...given, ["environments", environments]].map(([name, value]) => [name, value && asText(value)])));
}
