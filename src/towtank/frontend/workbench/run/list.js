// The suites and their cases, each with its last status. They can be filtered, and ticked to run.

import { h } from "../../base/dom.js";
import { duration } from "../../base/format.js";
import { folded } from "../../base/values.js";
import { count, t } from "../../base/words.js";
import { iconButton, segments } from "../../controls/buttons.js";
import { searchBox } from "../../controls/fields.js";
import { icon } from "../../controls/icons.js";
import { virtualList } from "../../controls/list.js";
import { badge, mark } from "../../controls/marks.js";
import { entriesOf, hasFailed, isBusy, resultOf, runEntry, statusOf } from "./state.js";

// These outlast the view, so that another tab or language does not undo them.
const filter = { words: "", status: "all" };
/** @type {Set<string>} */
const ticked = new Set();

/** @type {Record<string, (entry: Entry) => boolean>} */
const BY_STATUS = { all: () => true, failed: hasFailed, unrun: (entry) => !resultOf(entry.key) };

/**
 * @param {(entry: Entry, byClick: boolean) => void} onSelect
 * @param {() => void} onChoice Called when other cases are ticked or shown.
 */
export function caseList(onSelect, onChoice) {
  /** @type {{head: Entry, cases: Entry[]}[]} */
  let groups = [];
  /** @type {Entry[]} */
  let shown = [];
  // A row that is drawn anew between press and release would lose the click.
  let isPressed = false;

  const list = virtualList({ label: t("Cases"), rowHeight: 48, drawRow, onSelect });
  list.node.addEventListener("pointerdown", holdStill);
  const search = searchBox(filter.words, (words) => narrow({ words }), t("Filter"));
  const choices = [
    { value: "all", label: t("All") },
    { value: "failed", label: t("Not passed") },
    { value: "unrun", label: t("Never run") },
  ];
  const byStatus = segments(choices, filter.status, (status) => narrow({ status }), t("Status"));
  const nothing = h("p.note.nothing", { hidden: true }, t("No case fits this filter."));

  function holdStill() {
    isPressed = true;
    const release = () => {
      isPressed = false;
      redraw();
    };
    addEventListener("pointerup", () => setTimeout(release), { once: true });
  }

  /** @param {Partial<typeof filter>} changes */
  function narrow(changes) {
    Object.assign(filter, changes);
    redraw();
  }

  /** @param {Entry} entry */
  function drawRow(entry) {
    const run = iconButton("play", t("Run {0}", entry.case?.id ?? entry.suite.file), () => runEntry(entry));
    run.disabled = isBusy();
    run.tabIndex = -1;
    if (!entry.case) return suiteRow(entry.suite, groups.find(({ head }) => head === entry)?.cases ?? [], run);
    if (entry.case.skip !== undefined) return skippedRow(entry.case);
    const result = resultOf(entry.key);
    const tick = h("input", {
      type: "checkbox",
      checked: ticked.has(entry.key),
      tabindex: -1,
      "aria-label": t("Select {0}", entry.case.id),
      onclick: () => toggle(entry),
    });
    const repeats = result && result.trials > 1 && `${result.passes}/${result.trials}`;
    return [
      mark(statusOf(entry.key)),
      h("span.name", entry.case.id),
      h("span.aside", h("span.note", repeats || (result && duration(result.seconds))), run, tick),
      h(
        `span.note.why.${result?.happened ? "toned" : ""}.${result?.status ?? ""}`,
        result?.happened || entry.case.input,
      ),
    ];
  }

  /** @param {Entry} entry */
  function toggle(entry) {
    if (entry.case && !ticked.delete(entry.key)) ticked.add(entry.key);
    redraw();
  }

  function redraw() {
    if (isPressed) return;
    const words = folded(filter.words).split(/\s+/);
    const fits = (/** @type {Entry} */ entry) =>
      BY_STATUS[filter.status](entry) && words.every((word) => textOf(entry).includes(word));
    shown = groups.flatMap(({ head, cases }) => {
      const kept = isFiltered() ? cases.filter(fits) : cases;
      return kept.length || head.suite.problem || !isFiltered() ? [head, ...kept] : [];
    });
    list.setItems(shown);
    nothing.hidden = shown.length > 0 || !isFiltered();
    onChoice();
  }

  const cases = () => groups.flatMap((group) => group.cases);
  return {
    node: [h("div.toolbar.filters", search, byStatus), nothing, list.node],
    redraw,
    toggle,
    cases,
    move: list.move,
    select: list.select,
    focusFilter: () => search.querySelector("input")?.focus(),
    ticked: () => cases().filter((entry) => ticked.has(entry.key)),
    filtered: () => (isFiltered() ? shown.filter((entry) => entry.case) : null),
    untick() {
      ticked.clear();
      redraw();
    },
    /** @param {ListedSuite[]} suites */
    setSuites(suites) {
      groups = suites.map((suite) => ({ head: { suite, key: suite.file }, cases: entriesOf(suite) }));
      redraw();
    },
    /** @param {Record<string, string>} place */
    find(place) {
      const group = groups.find(({ head }) => head.suite.file === place.file);
      return place.case ? group?.cases.find((entry) => entry.case?.id === place.case) : group?.head;
    },
  };
}

/** @param {ListedCase} skipped An earlier result says nothing of it now. */
function skippedRow({ id, skip, input }) {
  return [mark("idle"), h("span.name", id), h("span.aside", badge(t("Skipped"))), h("span.note.why", skip || input)];
}

const isFiltered = () => Boolean(filter.words.trim()) || filter.status !== "all";

/** @type {WeakMap<Entry, string>} */
const texts = new WeakMap();

/** @param {Entry} entry */
function textOf(entry) {
  const { id = "", input = "", tags = [] } = entry.case ?? {};
  if (!texts.has(entry)) texts.set(entry, folded([entry.suite.file, id, input, ...tags].join(" ")));
  return texts.get(entry) ?? "";
}

/**
 * @param {ListedSuite} suite
 * @param {Entry[]} cases
 * @param {HTMLElement} run
 */
function suiteRow(suite, cases, run) {
  const passed = cases.filter(
    (entry) => entry.case?.skip === undefined && resultOf(entry.key)?.status === "pass",
  ).length;
  const hasRun = cases.some((entry) => resultOf(entry.key));
  const tally = suite.problem
    ? badge(t("broken"), "error")
    : h("span.note", hasRun ? `${passed}/${cases.length}` : count(cases.length, "case"));
  return [icon("file"), h("b.name.suite", suite.file), h("span.aside", tally, !suite.problem && run)];
}
