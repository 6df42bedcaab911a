// What audit, sweep or race found.

function findingsCard() {
  const { findings, errors, notes } = run.findings;
  const remarks = [...(run.findings.warnings ?? []), ...notes];
  const item = (finding) =>
    h("li", mark(finding.accepted ? "unknown" : "fail"), h("div",
      h("div.line", h("b", caseLink(finding.id)), finding.kind !== finding.id && h("span.chip", finding.kind),
        finding.accepted && h("span.chip", t("accepted"))),
      block(finding.reason, "p.text"),
      finding.how.length > 0 && block(finding.how.join("\n"))));
  return card("findings", t("Findings"), findings.length ? "" : t("None"),
    h("ul.verdicts", errors.map((error) => h("li", mark("error"), block(error, "p.text"))), findings.map(item)),
    remarks.map((remark) => block(remark, "p.text.note")));
}

function probesCard() {
  const probes = run.findings.probes ?? [];
  if (!probes.length) return null;
  const modes = [...new Set(probes.flatMap((probe) => Object.keys(probe.modes)))];
  const seen = (probe, mode) => {
    const cell = probe.modes[mode] ?? probe;
    return h("span.line", { title: cell.reason }, cell.seen === "n/a" ? h("span.note", t("does not apply")) : [mark(cell.status), cell.seen]);
  };
  const rows = probes.map((probe) => [h("code", caseLink(probe.id)), ...modes.map((mode) => seen(probe, mode)), probe.right]);
  return card("probes.wordy", t("Probes"), "", table([t("Probe"), ...modes.map((mode) => t(mode)), t("What is right")], rows, Infinity));
}
