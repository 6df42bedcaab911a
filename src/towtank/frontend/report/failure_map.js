// The failure map and the stages. Each trial that did not pass counts once, where it first went wrong.

import { fill, h } from "../base/dom.js";
import { dotted, number } from "../base/format.js";
import { largest, sum } from "../base/values.js";
import { count, t, term } from "../base/words.js";
import { segments } from "../controls/buttons.js";
import { card, table } from "../controls/content.js";
import { meter } from "../controls/marks.js";
import { filterLink, subjectName, trialsAddress } from "./links.js";
import { run } from "./store.js";

/** @typedef {{value: string, label: string, note: string, of: (rows: Row[]) => number, show: (size: number) => string}} Measure */

/** @returns {Measure[]} */
function measures() {
  const wholeWeight = sum(run.cases, (info) => info.weight);
  return [
    {
      value: "weight",
      label: t("weight"),
      note: t("Share of the run's weight, by where each trial first went wrong"),
      of: (rows) => sum(rows, ({ info }) => info.weight / info.rows.length) / wholeWeight,
      show: (part) => (part < 0.001 ? "<0.1%" : `${Number((100 * part).toFixed(1))}%`),
    },
    {
      value: "users",
      label: t("users"),
      note: t("Distinct users who met each failure"),
      of: (rows) => new Set(rows.flatMap((row) => row.users ?? [])).size,
      show: number,
    },
    {
      value: "trials",
      label: t("trials"),
      note: t("Trials, by where each first went wrong"),
      of: (rows) => rows.length,
      show: number,
    },
  ];
}

export function failureCards() {
  const failed = run.rows.filter((row) => row.failure);
  if (!failed.length) return null;
  const offered = measures().filter(({ value }) => value !== "users" || failed.some((row) => row.users));
  const [note, map, stages] = [h("span"), h("div"), h("div")];
  const choose = (/** @type {string} */ name) => {
    const measure = offered.find(({ value }) => value === name) ?? offered[0];
    fill(note, measure.note);
    fill(map, failureMap(failed, measure));
    fill(stages, stageBars(failed, measure));
  };
  choose("weight");
  return h(
    "div.pair",
    card(
      { name: "map", title: t("Failure map"), note, actions: segments(offered, "weight", choose, t("Size by")) },
      map,
    ),
    card({ name: "stages", title: t("By stage") }, stages),
  );
}

/** @type {(row: Row) => string} */
const kindOf = (row) => row.failure?.kind ?? "";

/**
 * @param {Row[]} failed
 * @param {Measure} measure
 */
function failureMap(failed, measure) {
  /** @type {(keyOf: (row: Row) => string) => [string, Row[]][]} */
  const ranked = (keyOf) => [...Map.groupBy(failed, keyOf)].sort((a, b) => measure.of(b[1]) - measure.of(a[1]));
  const kinds = ranked(kindOf).map(([kind]) => kind);
  const subjects = ranked((row) => row.subject ?? "").map(([subject, rows]) => ({
    subject,
    rows,
    cells: Map.groupBy(rows, kindOf),
  }));
  const most = largest(subjects, ({ cells }) => largest([...cells.values()], measure.of)) || 1;

  /** @type {(subject: string, kind: string, rows?: Row[]) => HTMLElement} */
  const cell = (subject, kind, rows) => {
    if (!rows) return h("span.nothing", { "aria-hidden": true }, "·");
    const size = measure.of(rows);
    const side = `${Math.max(6, 26 * Math.sqrt(size / most))}px`;
    const title = dotted(subjectName(subject), term(kind), measure.show(size), count(rows.length, "trial"));
    const attributes = { href: trialsAddress({ subject, kind }), title, "aria-label": title };
    const dot = h("span", h("i", { style: { width: side, height: side } }));
    return h(`a.bubble.${rows[0].status}`, attributes, dot, h("b", measure.show(size)));
  };
  const lines = subjects.map(({ subject, rows, cells }) => {
    const [sort, name] = subject.split(":");
    const heading = [filterLink({ subject }, subjectName(subject)), " ", name && h("span.note", t(sort))];
    return [
      heading,
      ...kinds.map((kind) => cell(subject, kind, cells.get(kind))),
      h("b", measure.show(measure.of(rows))),
    ];
  });
  return table([t("Tool or agent"), ...kinds.map((kind) => filterLink({ kind }, term(kind))), t("All")], lines);
}

/**
 * @param {Row[]} failed
 * @param {Measure} measure
 */
function stageBars(failed, measure) {
  const groups = Map.groupBy(failed, (row) => row.failure?.stage);
  const most = largest([...groups.values()], measure.of) || 1;
  const stages = run.stages.filter((stage) => stage !== "test" || groups.has(stage));
  return stages.map((stage) => {
    const size = measure.of(groups.get(stage) ?? []);
    const href = groups.has(stage) ? trialsAddress({ stage }) : null;
    const bar = meter(size / most, stage === "test" ? "unknown" : "fail");
    return h("a.stage", { href }, h("span", t(stage)), bar, h("b", size ? measure.show(size) : "–"));
  });
}
