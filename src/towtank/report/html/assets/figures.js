// The tables of the overview: routing, tags, variants, checks, rules and repeats.

const rate = (part) => (part == null ? "–" : h("span.rate", meter(part, "pass"), percent(part)));
const lowestFirst = (figures) => Object.entries(figures ?? {}).sort(([, a], [, b]) => (a.pass_rate ?? 2) - (b.pass_rate ?? 2));
const tableCard = (name, title, heads, rows) => rows.length > 0 && card(name, title, "", table(heads, rows));

function figureCards() {
  const { tags, variants, checks, rules, flaky, pass_hat_k: every, pass_at_k: any } = run.summary;
  const group = (key) => ([name, of]) =>
    [filterLink({ [key]: name }, name), `${of.pass} / ${of.cases}`, rate(of.pass_rate), h("span.note", intervalText(of.pass_rate_interval))];
  const groupHeads = [t("Passed"), t("Pass rate"), t("95% interval")];
  const checkRows = (of) => lowestFirst(of.by_check).map(([check, { pass, verdicts, skipped, pass_rate }]) =>
    [h("code", pass < verdicts ? filterLink({ check }, check) : check), `${pass} / ${verdicts - skipped}`, rate(pass_rate)]);
  const checkHeads = [t("Check"), t("Passed"), t("Pass rate")];
  const ks = Object.keys({ ...every, ...any });
  return [
    tableCard("tags", t("Tags"), [t("Tag"), ...groupHeads], lowestFirst(tags).map(group("tag"))),
    tableCard("variants", t("Variants"), [t("Variant"), ...groupHeads, t("Median time"), t("Tokens")],
      Object.entries(variants ?? {}).map(([name, of]) =>
        [...group("variant")([name, of]), of.latency.p50 == null ? "–" : duration(of.latency.p50), number(tokensOf(of.usage))])),
    promptsCard(variants ?? {}),
    tableCard("deterministic", t("Deterministic checks"), checkHeads, checkRows(checks.deterministic)),
    tableCard("by-judge", t("Judged checks"), checkHeads, checkRows(checks.judged)),
    tableCard("soft", t("Soft checks"), checkHeads, checkRows(checks.soft)),
    tableCard("rules", t("Rules"), [t("Rule"), t("Triggered"), t("Broken"), t("Pass rate")], lowestFirst(rules).map(([name, of]) =>
      [name, of.never_triggered ? h("span.chip.unknown", t("never")) : number(of.triggered), number(of.broken), rate(of.pass_rate)])),
    ks.length > 1 && tableCard("repeats", t("Repeats"), ["k", t("pass^k: all pass"), t("pass@k: any passes")],
      ks.map((k) => [k, rate(every[k]), rate(any[k])])),
    tableCard("flaky", t("Flaky cases"), [t("Case"), t("Passed")], flaky.map((of) => [caseLink(of.id, of.suite), `${of.passes} / ${of.trials}`])),
  ];
}

function promptsCard(variants) {
  const view = ({ lines }) => {
    if (!lines) return h("span.chip.unknown", t("never sent to a model"));
    return lines.length ? diffView(lines) : h("span.note", t("the same as the agent's own"));
  };
  const folds = Object.entries(variants).flatMap(([name, { prompts = [] }]) =>
    prompts.map((prompt) => fold(dotted(...new Set([name, prompt.agent || prompt.label])), () => view(prompt), true)));
  return folds.length > 0 && card("prompts", t("System prompts"), t("− the agent's own, + the variant's"), folds);
}

const MOST_ROUTES_DRAWN = 16;

function routingCard() {
  const { routing } = run.summary;
  if (!routing) return null;
  const rows = Object.entries(routing.confusion).map(([expected, routed]) => [expected, new Map(Object.entries(routed))]);
  const names = [...new Set([...rows.map(([expected]) => expected), ...rows.flatMap(([, routed]) => [...routed.keys()])])];
  const tops = Object.entries(routing.top_k_accuracy).filter(([k]) => k > 1).map(([k, part]) => `top-${k} ${percent(part)}`);
  const note = dotted(t("accuracy {0}", percent(routing.accuracy)), ...tops, count(routing.decisions, "decision"));
  const misses = rows.flatMap(([expected, routed]) => [...routed].filter(([name]) => name !== expected).map((miss) => [expected, ...miss]));
  const matrix = () => confusionMatrix(rows, names);
  // A large matrix is mostly empty, so its worst confusions come first.
  return card(`routing.${names.length > 7 && names.length <= MOST_ROUTES_DRAWN ? "wide" : ""}`, t("Routing"), note, names.length <= MOST_ROUTES_DRAWN ? matrix() : [
    table([t("Expected"), t("Routed"), t("Times")], misses.sort((a, b) => b[2] - a[2]).map(([expected, name, times]) =>
      [expected, name, filterLink({ misrouted: `${expected} → ${name}` }, number(times))])),
    fold(t("The whole matrix"), matrix),
  ]);
}

function confusionMatrix(rows, names) {
  const cell = (expected, routed, name) => {
    if (!routed.has(name)) return h("span.nothing", { "aria-hidden": true }, "·");
    const strength = share(0.12 + (0.3 * routed.get(name)) / sum([...routed.values()], Number));
    const style = { background: `color-mix(in srgb, var(--${name === expected ? "pass" : "fail"}) ${strength}, transparent)` };
    const href = name === expected ? null : address({ misrouted: `${expected} → ${name}` });
    return h("a.heat", { style, href, title: `${expected} → ${name}` }, number(routed.get(name)));
  };
  return table([t("Expected ↓ routed →"), ...names],
    rows.map(([expected, routed]) => [expected, ...names.map((name) => cell(expected, routed, name))]), Infinity);
}
