// Choosing a search, and watching it go.

import { fill, h } from "../../base/dom.js";
import { number } from "../../base/format.js";
import { t } from "../../base/words.js";
import { button } from "../../controls/buttons.js";
import { callout, emptyState } from "../../controls/content.js";
import { checkbox, field, select, textInput } from "../../controls/fields.js";
import { icon } from "../../controls/icons.js";
import { figure, mark, progress } from "../../controls/marks.js";
import { post } from "../server.js";

/**
 * The topic `search`.
 * @typedef {object} SearchState
 * @property {"running" | "stopping" | "done"} state
 * @property {typeof order} order
 * @property {number} trials
 * @property {number} found
 * @property {Said} trying
 * @property {Said[]} notes
 * @property {string | null} [id]
 * @property {Problem | null} [problem]
 */

/** What was last chosen. */
const order = { command: "sweep", file: "", keyword: "", mode: "live", full: false, pairs: false, real_writes: false };

/** @returns {Record<string, {icon: string, title: string, text: string}>} */
export const commands = () => ({
  sweep: {
    icon: "bolt",
    title: t("Faults"),
    text: t("Breaks each call of the passing cases in turn, to find double charges, crashes and false claims."),
  },
  audit: {
    icon: "bot",
    title: t("A misbehaving model"),
    text: t("Sends broken arguments, unknown tools and cut replies. It needs no cases."),
  },
  race: {
    icon: "fork",
    title: t("Customers at once"),
    text: t("Runs cases together in many orders, to find leaks, lost updates and deadlocks."),
  },
});

/**
 * @param {ListedSuite[]} suites
 * @param {string | undefined} file The suite to offer first.
 */
export function searchForm(suites, file) {
  const files = suites.filter((suite) => !suite.problem).map((suite) => suite.file);
  if (!files.length)
    return emptyState({
      icon: "search",
      title: t("A search needs a suite"),
      action: h("a.button", { href: "#run" }, t("Run")),
    });
  order.file = [file, order.file].find((each) => each && files.includes(each)) ?? files[0];
  const options = h("div.stack");
  const kinds = Object.entries(commands()).map(([command, { icon: name, title, text }]) => {
    const onchange = () => {
      order.command = command;
      fill(options, optionsOf(command));
    };
    const radio = h("input", { type: "radio", name: "command", checked: command === order.command, onchange });
    return h(
      "label.card.offer",
      radio,
      h("span.emblem.accent", icon(name)),
      h("h3", title, " ", h("code.note", command)),
      h("p.note", text),
    );
  });
  const suite = select(
    files.map((each) => [each, each]),
    order.file,
    (file) => Object.assign(order, { file }),
  );
  const start = button(t("Start the search"), startSearch, { kind: "primary", icon: "play" });
  return h(
    "div.stack.search-form",
    h(
      "header.pane-head",
      h("h1", t("Search for bugs")),
      h("p.note", t("towtank makes up the cases, and holds back whatever they may write.")),
    ),
    h("div.kinds", { role: "radiogroup" }, kinds),
    h("section.card.stack", field(t("Suite"), suite), fill(options, optionsOf(order.command)), h("div", start)),
  );
}

async function startSearch() {
  await post("search/start", order);
  // Consent to real writes is for one search.
  order.real_writes = false;
}

/** @param {string} command */
function optionsOf(command) {
  if (command === "audit") return null;
  /** @type {(label: string, name: "full" | "pairs" | "real_writes") => HTMLElement} */
  const flag = (label, name) => checkbox(label, order[name], (value) => Object.assign(order, { [name]: value }));
  const modes = [
    ["live", t("Ask the real model")],
    ["replay", t("Replay the recordings")],
  ];
  const keyword = textInput(order.keyword, (keyword) => Object.assign(order, { keyword }), {
    placeholder: t("All cases"),
  });
  return [
    h(
      "div.sides",
      field(t("Only cases that mention"), keyword),
      field(
        t("Cases without a script"),
        select(modes, order.mode, (mode) => Object.assign(order, { mode })),
      ),
    ),
    flag(t("Try everything, however long it takes"), "full"),
    command === "sweep" && flag(t("Also try two faults in a row"), "pairs"),
    flag(t("Let tools that write run for real, many times over"), "real_writes"),
  ];
}

export function searchProgress() {
  const [title, figures, notes] = [h("div.line"), h("div.figures"), h("div.stack")];
  const stop = button(t("Stop"), () => post("search/stop"), { icon: "stop" });
  const head = h("header.line", mark("running"), title, h("div.actions", stop));
  const trying = h("p.note.trying");
  const node = h("div.stack", h("section.card.run-outcome.stack", head, figures, progress(null), trying), notes);

  /** @param {SearchState} search */
  function update(search) {
    fill(title, h("h1", commands()[search.order.command].title), h("span.note", search.order.file));
    fill(
      figures,
      figure(t("Trials"), number(search.trials)),
      search.found > 0 && figure(t("Findings"), number(search.found)),
    );
    fill(trying, search.state === "stopping" ? t("Stopping…") : search.trying || t("Loading the agent…"));
    fill(
      notes,
      search.notes.map((note) => callout("accent", note)),
    );
  }

  return { node, update };
}
