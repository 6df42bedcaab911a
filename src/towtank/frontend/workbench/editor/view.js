// Cases: the list of them, beside the editor of the chosen one.

import { h } from "../../base/dom.js";
import { address, navigate } from "../../base/route.js";
import { t } from "../../base/words.js";
import { iconButton, linkButton } from "../../controls/buttons.js";
import { emptyState } from "../../controls/content.js";
import { searchBox } from "../../controls/fields.js";
import { icon } from "../../controls/icons.js";
import { virtualList } from "../../controls/list.js";
import { badge } from "../../controls/marks.js";
import { problemView } from "../problem.js";
import { get, latest, Refusal } from "../server.js";
import { draftView } from "./draft.js";
import { editorView, wholeFileLink } from "./editor.js";
import { loadUnsaved, unsavedAddresses, unsavedAt } from "./unsaved.js";
import { copyOf } from "./values.js";

/** @typedef {Record<string, string>} Place */
/** @typedef {{href: string, title: string, detail: string, suite?: ListedSuite}} ListedRow */

let filter = "";

/** @type {View} */
export const casesView = {
  name: "cases",
  icon: "edit",
  label: () => t("Cases"),
  async draw(place, scope) {
    await loadUnsaved();
    if (place.talk || place.run || place.log) return drawDraft(place);
    const key = address({ view: "cases", file: place.file, case: place.case, new: place.new, source: place.source });
    const detail = await drawDetail(place, key, scope);
    return h("main.split.cases", caseList(key, scope), h("div.detail", detail));
  },
};

/** @param {Place} place */
async function drawDraft({ view, ...origin }) {
  const key = address({ view, ...origin });
  /** @type {Drafted} */
  const fresh = await get("cases/draft", origin);
  const kept = unsavedAt(key);
  // The talk may have gone on since the boxes were ticked.
  return draftView(kept?.steps.length === fresh.steps.length ? kept : fresh, key);
}

/** @type {(place: Place, key: string, scope: Scope) => Promise<Child>} */
async function drawDetail(place, key, scope) {
  const { file } = place;
  if (!file) return welcome();
  const title = place.new ? t("New case") : (place.case ?? t("The whole file"));
  try {
    return editorView(unsavedAt(key) ?? (await opened(place)), key, title, scope);
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    const source = /\.(ya?ml|json)$/i.test(error.problem.file) ? error.problem.file : file;
    return problemView(error.problem, wholeFileLink(file, source));
  }
}

/** @type {(place: Place) => Promise<Edit>} */
async function opened({ file, case: id, new: isNew, source }) {
  if (isNew) return { suite: file, file, kind: "new", text: null, value: { input: "", expect: [{ contains: "" }] } };
  /** @type {Edit} */
  const edit = await get("cases/open", { file, case: id, source });
  return { ...edit, value: copyOf(edit.original_value) };
}

function welcome() {
  const file = latest("suites")?.[0]?.file;
  const action = h(
    "div.line",
    h("a.button.primary", { href: address({ view: "talk" }) }, icon("chat"), t("Talk to the agent")),
    file && linkButton("plus", t("New case"), { view: "cases", file, new: 1 }),
  );
  const text = t("The quickest way to a new one is to talk to the agent, and save what happened.");
  return emptyState({ icon: "edit", title: t("Choose a case to edit"), text, action });
}

/** @param {ListedSuite} suite */
function rowsOf(suite) {
  const { file } = suite;
  const added = unsavedAddresses()
    .filter((href) => unsavedAt(href).kind === "new" && unsavedAt(href).suite === file && href.includes("&new="))
    .map((href) => ({ href, title: unsavedAt(href).value?.id || t("New case"), detail: "" }));
  const cases = suite.cases.map(({ id, input }) => {
    return { href: address({ view: "cases", file, case: id }), title: id, detail: input };
  });
  const wanted = filter.toLowerCase();
  const shown = [...added, ...cases].filter((row) => `${row.title} ${row.detail}`.toLowerCase().includes(wanted));
  return [{ href: address({ view: "cases", file }), title: file, detail: "", suite }, ...shown];
}

/** @param {ListedRow} row */
function drawRow({ href, title, detail, suite }) {
  const unsaved = unsavedAt(href) && badge(t("Unsaved"), "unknown");
  if (!suite) return [h("span"), h("span.name", title), h("span", unsaved), detail && h("span.note.why", detail)];
  /** @param {MouseEvent} event */
  const add = (event) => {
    event.stopPropagation();
    navigate({ view: "cases", file: suite.file, new: 1 });
  };
  const state = suite.problem ? badge(t("Broken"), "error") : iconButton("plus", t("New case"), add);
  return [icon("file"), h("b.name", title), h("span.line", unsaved, state)];
}

/** @type {(key: string, scope: Scope) => HTMLElement} */
function caseList(key, scope) {
  /** @param {ListedRow} row */
  const onSelect = (row) => {
    location.hash = row.href;
  };
  const list = virtualList({ label: t("Cases"), rowHeight: 52, drawRow, onSelect });
  function refresh() {
    /** @type {ListedRow[]} */
    const rows = (latest("suites") ?? []).flatMap(rowsOf);
    list.setItems(rows);
    list.select(rows.find((row) => row.href === key));
  }
  /** @param {string} text */
  const onFilter = (text) => {
    filter = text;
    refresh();
  };
  // The list has no height to scroll in until it is in the page.
  scope.watch("suites", () => requestAnimationFrame(refresh));
  scope.keys([
    ["j", t("Next case"), () => list.move(1)],
    ["k", t("Previous case"), () => list.move(-1)],
  ]);
  addEventListener("unsaved", refresh);
  scope.onLeave(() => removeEventListener("unsaved", refresh));
  return h("aside", h("div.toolbar", searchBox(filter, onFilter, t("Find a case"))), list.node);
}
