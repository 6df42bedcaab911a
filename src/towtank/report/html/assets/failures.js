// The failure map and the stages. Each trial that did not pass counts once, where it first went wrong.

const MEASURES = {
  weight: {
    of: (rows) => sum(rows, (row) => row.info.weight / row.info.rows.length) / run.weight,
    show: (part) => (part < 0.001 ? "<0.1%" : `${+(100 * part).toFixed(1)}%`),
    note: () => t("Share of the run's weight, by where each trial first went wrong"),
  },
  users: {
    of: (rows) => new Set(rows.flatMap((row) => row.users ?? [])).size,
    show: (users) => number(users),
    note: () => t("Distinct users who met each failure"),
  },
  trials: { of: (rows) => rows.length, show: (trials) => number(trials), note: () => t("Trials, by where each first went wrong") },
};

function failureCards(chosen = "weight") {
  const failed = run.rows.filter((row) => row.failure);
  if (!failed.length) return null;
  const choices = Object.keys(MEASURES).filter((name) => name !== "users" || failed.some((row) => row.users));
  const measure = MEASURES[chosen];
  const choose = (name) => {
    const next = failureCards(name);
    node.replaceWith(next);
    next.querySelector("[aria-pressed=true]").focus();
  };
  const map = card("map", t("Failure map"), measure.note(), failureMap(failed, measure));
  map.firstChild.append(h("div.segments", { role: "group", "aria-label": t("Size by") },
    choices.map((name) => h("button", { "aria-pressed": name === chosen, onclick: () => choose(name) }, t(name)))));
  const node = h("div.pair", map, card("stages", t("By stage"), "", stageBars(failed, measure)));
  return node;
}

function failureMap(failed, measure) {
  const ranked = (keyOf) => [...groupBy(failed, keyOf)].sort((a, b) => measure.of(b[1]) - measure.of(a[1]));
  const kinds = ranked((row) => row.failure.kind).map(([kind]) => kind);
  const subjects = ranked((row) => row.subject).map(([subject, rows]) => [subject, rows, groupBy(rows, (row) => row.failure.kind)]);
  const most = largest(subjects, ([, , cells]) => largest([...cells.values()], measure.of)) || 1;
  const cell = (subject, kind, rows) => {
    if (!rows) return h("span.nothing", { "aria-hidden": true }, "·");
    const size = measure.of(rows);
    const side = `${Math.max(6, 30 * Math.sqrt(size / most))}px`;
    const title = dotted(subjectName(subject), term(kind), measure.show(size), count(rows.length, "trial"));
    return h(`a.bubble.${rows[0].status}`, { href: address({ subject, kind }), title, "aria-label": title },
      h("span", h("i", { style: { width: side, height: side } })), h("b", measure.show(size)));
  };
  return table(
    [t("Tool or agent"), ...kinds.map((kind) => filterLink({ kind }, term(kind))), t("All")],
    subjects.map(([subject, rows, cells]) => [
      [filterLink({ subject }, subjectName(subject)), " ", subject.split(":")[1] && h("span.note", t(subject.split(":")[0]))],
      ...kinds.map((kind) => cell(subject, kind, cells.get(kind))),
      h("b", measure.show(measure.of(rows))),
    ]));
}

function stageBars(failed, measure) {
  const groups = groupBy(failed, (row) => row.failure.stage);
  const most = largest([...groups.values()], measure.of) || 1;
  return run.stages.filter((stage) => stage !== "test" || groups.has(stage)).map((stage) => {
    const size = measure.of(groups.get(stage) ?? []);
    return h("a.stage", { href: groups.has(stage) ? address({ stage }) : null },
      h("span", t(stage)), meter(size / most, stage === "test" ? "unknown" : "fail"), h("b", size ? measure.show(size) : "–"));
  });
}
