// One trial: its verdicts, its conversation and its timeline.

let stepper = null;

async function showTrial(row) {
  const trial = row?.at && (await loadTrial(row));
  if (row !== list.row) return;
  stepper = null;
  const lost = route.case && !routedRow() && h("p.callout.unknown", t("This run has no case {0}.", route.case));
  const back = h("button.back", { onclick: closeTrial }, `‹ ${t("Trials")}`);
  if (!row) return fill(list.detail, back, lost, h("p.empty", t("No trial matches.")));
  if (!trial) return fill(list.detail, back, trialHead(row), h("p.empty", t("This case was planned, but did not run.")));

  const attempt = trial.attempts[route.attempt - 1] ?? trial.attempts.at(-1);
  const talk = conversation(attempt);
  const steps = timeline(attempt, (step, isChosen) => {
    if (isChosen) amendRoute({ ...placeOf(row), attempt: route.attempt, step: step.id });
    talk.point(step);
  });
  fill(list.detail, back, lost, trialHead(row, attempt, trial.attempts), checksCard(attempt), regressionOf(row.info),
    attempt.trace.steps.length > 0 && h("div.story", talk.node, steps.node),
    attempt.output && card("printed", t("Printed by the agent"), "", block(attempt.output)),
    trial.again && !run.findings && againLine(trial.again));
  list.detail.scrollTop = 0;
  stepper = steps;
  steps.go(+route.step || attempt.failure?.step || attempt.trace.steps.findLast((step) => step.kind === "model")?.id);
}

function trialHead(row, attempt, attempts = []) {
  const { info } = row;
  const calls = (kind) => sum(attempt.trace.steps, (step) => +(step.kind === kind));
  const pick = (status, label, isOn, onclick) => h("button.pill", { "aria-pressed": isOn, onclick }, mark(status), label);
  const retry = (at) => (amendRoute({ ...placeOf(row), attempt: at + 1 }), showTrial(row));
  const failure = attempt?.failure;
  return h("header.trial",
    h("div.line", mark(attempt?.status ?? row.status), h("h1", info.id),
      failure && h(`span.chip.${attempt.status}`, dotted(failure.tool || failure.agent, term(failure.kind))),
      info.tags.map((tag) => h("a.chip", { href: address({ tag }) }, tag))),
    info.description && h("p", info.description),
    h("p.note", dotted(info.source, t("weight {0}", info.weight),
      ...(attempt ? [duration(attempt.duration), calls("model") && count(calls("model"), "model call"),
        calls("tool") && count(calls("tool"), "tool call"), usageText(attempt.usage)] : []))),
    info.rows.length > 1 && some(info.rows, 20, (rows) =>
      h("div.pills", rows.map((each) => pick(each.status, t("trial {0}", each.number), each === row, () => openTrial(each))))),
    attempts.length > 1 &&
      h("div.pills", attempts.map((each, at) => pick(each.status, t("attempt {0}", at + 1), each === attempt, () => retry(at)))));
}

function checksCard(attempt) {
  const verdicts = [...attempt.problems, ...attempt.checks];
  // A judge's reasons are worth reading whatever it decided.
  const isQuiet = (verdict) => attempt.status !== "pass" && verdict.status === "pass" && !verdict.data?.judged;
  const loud = verdicts.filter((verdict) => !isQuiet(verdict)).sort((a, b) => SEVERITY[a.status] - SEVERITY[b.status]);
  const quiet = verdicts.filter(isQuiet);
  return card("checks", t("Checks"), "", some(loud, 5, (shown) => h("ul.verdicts", shown.map(verdictItem))),
    attempt.warnings.map((warning) => block(warning, "p.callout.unknown")),
    quiet.length > 0 && fold(t("{0} passed", count(quiet.length, "check")), () => h("ul.verdicts", quiet.map(verdictItem))));
}

function verdictItem(verdict) {
  const [first, ...rest] = (verdict.reason || verdict.check).split("\n");
  const jump = () => (stepper?.go(verdict.step, true), stepper?.node.scrollIntoView({ block: "nearest" }));
  const data = verdict.data ?? {};
  const marks = verdict.check === "judge" ? Object.entries(data.dimensions ?? {}) : [];
  return h("li", mark(verdict.status), h("div",
    h("div.line", h("span.text.wanted", clip(first, 1000)), verdict.soft && h("span.chip", t("soft")),
      data.doubtful && h("span.chip.unknown", t("doubtful")),
      verdict.step && h("button.link", { onclick: jump }, t("step {0}", verdict.step)),
      h("span.note.source", dotted(data.judged && data.model, verdict.turn && t("turn {0}", verdict.turn), verdict.source))),
    marks.length ? marks.map((each) => judgeMark(each, data, marks.length > 1)) : rest.length > 0 && block(rest.join("\n"), "pre.aligned"),
    data.raw && fold(t("The judge's raw reply"), () => block(data.raw))));
}

function judgeMark([name, { score, reason }], { scale, threshold }, isNamed) {
  return h("div.judged",
    h("span.line", meter(score ?? 0, score >= threshold ? "pass" : "fail"), h("b", score == null ? "?" : number(score * scale)), isNamed && name),
    block(reason, "span.text"));
}

// Text beside a tool call is shown to the user, unless the model worked inside a tool.
function asSaid(step, steps) {
  const isBesideCall = step.kind === "model" && step.output?.tool_calls?.length && steps[step.parent - 1]?.kind !== "tool";
  const text = step.kind === "aside" ? step.output : isBesideCall && step.output.text;
  return text ? { ...step, kind: "reply", output: text, error: null } : step;
}

function conversation({ trace: { steps } }) {
  const hasSessions = new Set(steps.map((step) => step.session)).size > 1;
  const lines = new Map();
  for (const step of steps.map((each) => asSaid(each, steps)).filter(({ kind }) => ["user", "reply", "tool"].includes(kind))) {
    const speaker = dotted(step.kind === "user" ? [t("user"), asText(step.meta?.user)].join(" ").trim() : step.agent || t("agent"),
      hasSessions && step.session && t("session {0}", step.session), !step.turn && t("history"));
    const onclick = () => stepper.go(step.id, true);
    lines.set(step.id, step.kind === "tool"
      ? h(`div.said.tool.${step.error ? "broken" : ""}`, { onclick }, clip(dotted(stepSummary(step), step.error), 160))
      : h(`div.said.${step.kind}`, { onclick }, h("span.note", speaker), block(stepSummary(step), `div.text.${step.error ? "broken" : ""}`)));
  }
  const strip = h("div.talk", { tabindex: 0 }, [...lines.values()]);
  const point = ({ id }) => {
    for (const [at, line] of lines) line.classList.toggle("current", at === id);
    if (lines.has(id)) strip.scrollTop = lines.get(id).offsetTop - strip.clientHeight / 2;
  };
  return { node: card("conversation", t("Conversation"), "", strip), point };
}

function againLine(command, label = t("Run it again")) {
  const code = h("code", command);
  const copy = async () => {
    getSelection().selectAllChildren(code);
    // Where the clipboard is closed to the page, the command stays selected.
    await navigator.clipboard?.writeText(command).then(() => fill(button, t("Copied")), () => {});
  };
  const button = h("button", { onclick: copy }, t("Copy"));
  return h("p.line.again", h("span.note", label), code, button);
}
