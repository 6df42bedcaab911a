// A trial's timeline, and the step that is being looked at.

const isRecord = (value) => value !== null && typeof value === "object" && !Array.isArray(value);
const listOf = (value) => (Array.isArray(value) ? value : []);
const part = (title, ...content) => h("div.part", h("h4", title), content);

function callText(name, args) {
  const inside = isRecord(args) ? Object.entries(args).map(([key, value]) => `${key}=${JSON.stringify(value)}`).join(", ") : asText(args);
  return `${name}(${inside})`;
}

function stepSummary(step) {
  if (step.kind === "tool") return callText(step.name ?? "", step.input);
  if (step.kind === "user") return asText(step.input);
  if (step.kind === "reply") return step.error ?? asText(step.output);
  if (step.kind !== "model") return step.name || asText(step.output);
  const calls = listOf(step.output?.tool_calls).map((call) => call?.name);
  return step.error ?? (calls.length ? `→ ${calls.join(", ")}` : asText(step.output?.text ?? step.name));
}

// Returns the node, and `go`, which shows the step with an id, and `move`, which steps forwards or back.
function timeline(attempt, onStep) {
  const { steps } = attempt.trace;
  const span = largest(steps, (step) => step.end ?? step.start ?? 0);
  const hasSessions = new Set(steps.map((step) => step.session)).size > 1;
  const verdictsAt = groupBy([...attempt.problems, ...attempt.checks].filter((v) => v.status !== "pass"), (v) => v.step);
  const statusAt = (step) => (step.id === attempt.failure?.step ? attempt.status : verdictsAt.get(step.id)?.find((v) => !v.soft)?.status);
  const asked = groupBy(steps.filter((step) => step.kind === "user"), (step) => step.turn);
  const rows = steps.map((step, at) => {
    // A reply's bar is all that its user waited.
    const start = (step.kind === "reply" ? asked.get(step.turn)?.[0].start : null) ?? step.start;
    const seconds = start != null && step.end != null && step.kind !== "user" ? step.end - start : null;
    return h(`button.step.${step.kind}.${statusAt(step) ? "failing" : ""}.${at && step.kind === "user" ? "turn" : ""}`,
      { tabindex: -1, onclick: () => show(at, true) },
      statusAt(step) ? mark(statusAt(step)) : h("span.note", step.id),
      h("span.kind", t(step.kind)),
      h(`span.what.${step.error ? "broken" : ""}`, hasSessions && step.session && h("span.chip", step.session), clip(stepSummary(step), 200)),
      span > 0 && h("span.track", start != null && h("i", { style: { left: share(start / span), width: share((seconds ?? 0) / span) } })),
      span > 0 && h("span.note", seconds != null && duration(seconds)));
  });
  const [strip, inspector, position] = [h("div.steps", rows), h("div.inspector"), h("span.note.position", { role: "status" })];
  let current = 0;

  function show(at, isChosen) {
    if (!steps[at]) return;
    const hadFocus = strip.contains(document.activeElement);
    rows[current].removeAttribute("aria-current");
    rows[current].tabIndex = -1;
    current = at;
    rows[at].setAttribute("aria-current", "step");
    rows[at].tabIndex = 0;
    if (hadFocus) rows[at].focus({ preventScroll: true });
    strip.scrollTop = rows[at].offsetTop - strip.clientHeight / 2;
    fill(position, `${at + 1} / ${steps.length}`);
    fill(inspector, stepView(steps[at], verdictsAt.get(steps[at].id) ?? []));
    onStep(steps[at], isChosen);
  }

  const move = (by) => show(current + by, true);
  const node = card("timeline", t("Timeline"), "", strip, inspector);
  node.firstChild.append(h("div.stepper", position,
    h("button", { "aria-label": t("Previous step"), title: "←", onclick: () => move(-1) }, "‹"),
    h("button", { "aria-label": t("Next step"), title: "→", onclick: () => move(1) }, "›")));
  return { node, move, go: (id, isChosen) => show(Math.max(0, steps.findIndex((step) => step.id === id)), isChosen) };
}

function stepView(step, verdicts) {
  const served = step.served_by && h(`span.chip.${step.served_by === "fault" ? "unknown" : ""}`, t(step.served_by));
  const isModel = step.kind === "model" && Array.isArray(step.input?.messages);
  const labels = step.kind === "tool" ? [t("Arguments"), t("Result")] : [t("Input"), t("Output")];
  return [
    h("div.line", h("h3", step.name || t(step.kind)), served, step.inferred && h("span.chip", t("inferred")),
      h("span.note", dotted(step.turn ? t("turn {0}", step.turn) : t("history"), step.agent, usageText(step.usage)))),
    verdicts.map((verdict) => h(`p.callout.${verdict.soft ? "unknown" : verdict.status}`, h("b", t("Failed check:")), " ", clip(verdict.reason.split("\n")[0], 300))),
    step.error && part(t("Error"), block(step.error, "pre.broken")),
    isModel ? exchange(step) : [step.input, step.output].map((value, side) => value != null && part(labels[side], block(value))),
    fold(t("As JSON"), () => block({ ...step, pooled: undefined })),
  ];
}

function exchange({ input, output }) {
  const { messages, tools, params } = input;
  const described = (tool) => fold([h("code", asText(tool?.name)), " ", h("span.note", clip(asText(tool?.description), 120))], () => block(tool));
  return [
    output != null && part(t("Response"), message(isRecord(output) ? { ...output, role: "assistant", content: output.text } : output)),
    part(dotted(t("Request"), count(messages.length, "message")), some(messages, 40, (shown) => shown.map(message))),
    listOf(tools).length > 0 && fold(t("{0} offered", count(tools.length, "tool")), () => tools.map(described)),
    isRecord(params) && Object.keys(params).length > 0 && fold(t("Parameters"), () => block(params)),
  ];
}

function message(sent) {
  if (!isRecord(sent)) return block(sent);
  return h("div.message", h("span.role", asText(sent.role)), h("div",
    sent.reasoning ? block(sent.reasoning, "div.text.note") : null,
    sent.content ? block(sent.content, `div.text.${sent.is_error ? "broken" : ""}`) : null,
    listOf(sent.tool_calls).map((call) => block(callText(call?.name, call?.args), "div.text.code")),
    listOf(sent.parts).length > 0 && block(sent.parts)));
}
