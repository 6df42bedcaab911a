// What changed since the baseline.

const COMPARED = {
  seconds: ["Time", duration],
  input_tokens: ["Tokens in", (n) => number(Math.round(n))],
  output_tokens: ["Tokens out", (n) => number(Math.round(n))],
  cost: ["Cost", money],
};
const TESTS = { mcnemar: "exact McNemar", permutation: "paired permutation", permutation_approximate: "paired permutation, approximate" };
const PROMPT_PARTS = { system: "System prompt", model: "Model", tool: "Tool {0}", schema: "Parameters of tool {0}", parameter: "Parameter {0}" };

const signed = (value) => (value ? `${value < 0 ? "−" : "+"}${Math.abs(value).toFixed(1)}` : "0");

function comparisonCard() {
  const { comparison } = run;
  if (!comparison) return null;
  const { a, b, p_value: p, regressed, fixed, significant } = comparison;
  const change = b.pass_rate - a.pass_rate;
  const mayBeChance = comparison.suspects.some((each) => each.verdict !== "regressed");
  const lost = mayBeChance ? t("Passed only before") : t("Regressed");
  const idsOf = (kind) => comparison.cases.filter((each) => each.change === kind).map((each) => each.id);
  const named = (label, ids) => ids.length > 0 &&
    fold(`${label} (${ids.length})`, () => some(ids, 60, (shown) => h("p.line", shown.map((id) => h("span.chip", caseLink(id))))));
  return card("comparison", t("Against the baseline"), dotted(a.id, t("{0} paired", count(comparison.paired, "case"))),
    h("div.figures",
      figure(t("Pass rate"), h(`span.${change < 0 ? "worse" : change > 0 ? "better" : ""}`, t("{0} pt", signed(100 * change))),
        `${percent(a.pass_rate)} → ${percent(b.pass_rate)}`),
      figure(lost, number(regressed.length), t("{0} fixed", fixed.length)),
      figure(t(TESTS[comparison.test]), p < 0.0001 ? "p < 0.0001" : `p = ${+p.toPrecision(2)}`, significant ? t("significant") : t("not significant")),
      Object.entries(comparison.measures).map(([name, of]) =>
        figure(t(COMPARED[name][0]), of.change == null ? "–" : `${signed(100 * of.change)}%`, [of.a, of.b].map(COMPARED[name][1]).join(" → ")))),
    mayBeChance && h("p.line", comparison.reason),
    comparison.concentrations.slice(0, 5).map(concentration),
    regressed.length > 0 && fold(`${lost} (${regressed.length})`, () =>
      some(comparison.cases.filter((each) => each.change === "regressed"), 3, (cases) => h("ul.verdicts", cases.map(regressedItem))), true),
    some(comparison.prompt_changes, 3, (changes) => changes.map((each) => promptChange(each, true))),
    named(t("Fixed"), fixed), named(t("Shifted"), idsOf("shifted")), named(t("Unfinished"), comparison.unfinished),
    named(t("Only in this run"), comparison.added), named(t("Only in the baseline"), comparison.removed));
}

function concentration({ kind, name, direction, changed, size, changed_elsewhere: others, size_elsewhere: rest }) {
  return h("p.line", h(`span.chip.${direction === "worse" ? "fail" : "pass"}`, t(direction)), t(kind), filterLink({ [kind]: name }, name),
    h("span.note", t("{0} of its {1} cases, against {2} of the other {3}", changed, size, others, rest)));
}

function regressedItem(changed) {
  return h("li", mark(changed.b.status), h("div",
    h("div.line", h("b", caseLink(changed.id, changed.suite)), h("span.note", t("Failed check:"), " ", clip(changed.b.reason.split("\n")[0], 160))), partings(changed)));
}

function partings({ id, suite, parting }) {
  if (!parting) return h("p.note", t("The steps are alike in both runs."));
  const side = (label, found, isLinked) => {
    const place = found && t("step {0}", found.step);
    const href = found && isLinked && address({ case: id, suite, trial: found.trial, step: found.step });
    return h("div", h("span.note", label, found && " · ", href ? h("a", { href }, place) : place), block(found?.text ?? t("no further step")));
  };
  return [parting, parting.calls].map((each) => each && h("div.sides", side(t("Baseline"), each.a), side(t("This run"), each.b, true)));
}

function diffView(lines) {
  const line = ({ sign, text, marks }) => {
    // The marks count code points.
    const [characters, cuts] = [[...text], [0, ...marks.flat(), Infinity]];
    const pieces = cuts.slice(1).map((stop, at) => h(at % 2 ? "mark" : "span", characters.slice(cuts[at], stop).join("")));
    return h(`div.${{ "-": "fail", "+": "pass" }[sign] ?? ""}`, `${sign} `, pieces);
  };
  return some(lines, 30, (shown) => h("pre.diff", shown.map(line)));
}

function promptChange({ part, name, lines, cases }, open) {
  return fold(dotted(t("Changed: {0}", t(PROMPT_PARTS[part], name)), count(cases.length, "case")), () => diffView(lines), open);
}

function missesCard() {
  const links = (cases) => h("p.line", cases.map(({ id, suite }) => caseLink(id, suite)));
  const miss = ({ reason, cases, command }, at) => fold(dotted(reason.split("\n")[0], count(cases.length, "case")),
    () => [block(reason), some(cases, 20, links), againLine(command, t("Record what changed"))], at === 0);
  return run.misses?.length > 0 && card("misses", t("Changed since the recording"), "", some(run.misses, 5, (shown) => shown.map(miss)));
}

// For the view of one trial.
function regressionOf({ id, suite }) {
  const changed = run.comparison?.cases.find((each) => each.id === id && each.suite === suite && each.change === "regressed");
  return changed && card("regression", t("Where it parts from the baseline"), "", partings(changed),
    run.comparison.prompt_changes.filter(({ cases }) => cases.includes(id)).map((each) => promptChange(each, false)));
}
