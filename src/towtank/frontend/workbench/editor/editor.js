// Editing one case, in the form or as text, or a whole file. The server tries each change on the real suite.

import { fill, h } from "../../base/dom.js";
import { address, navigate } from "../../base/route.js";
import { t } from "../../base/words.js";
import { button, iconButton, segments } from "../../controls/buttons.js";
import { callout } from "../../controls/content.js";
import { badge } from "../../controls/marks.js";
import { confirmed, toast } from "../../controls/overlays.js";
import { problemView } from "../problem.js";
import { post } from "../server.js";
import { show } from "../shell.js";
import { caseForm } from "./form.js";
import { textEditor } from "./text.js";
import { keep, unsavedAt } from "./unsaved.js";
import { copyOf } from "./values.js";

const TYPING_PAUSE_MS = 400;

/**
 * Goes to the saved case: to its run, or else to its editor.
 * @param {Edit} saved
 * @param {string[]} ids
 * @param {boolean} runs
 */
export async function afterSaving({ suite: file, file: written, kind }, ids, runs) {
  toast(t("Saved in {0}", written));
  if (runs) await post("run/start", kind === "file" ? { files: [file] } : { cases: ids.map((id) => [file, id]) });
  const place = address({ view: runs ? "run" : "cases", file, case: ids[0] });
  if (place === location.hash || (kind === "file" && !runs)) await show();
  else location.hash = place;
}

/**
 * @param {Edit} edit It is changed in place.
 * @param {string} key The address under which it is kept while unsaved.
 * @param {string} title
 * @param {Scope} scope
 */
export function editorView(edit, key, title, scope) {
  const [head, messages, body] = [h("header.editor-head"), h("div.stack.messages"), h("div")];
  const language = edit.file.toLowerCase().endsWith(".json") ? "JSON" : "YAML";
  let control = drawBody();
  let [timer, changes, isSaving] = [0, 0, false];

  function drawBody() {
    /** @param {string} text */
    const onText = (text) => {
      edit.text = text;
      onChange();
    };
    const made = edit.value ? caseForm(edit.value, onChange) : textEditor(language, edit.text ?? "", onText);
    fill(body, made.node);
    return made;
  }

  function onChange() {
    const wasUnsaved = unsavedAt(key);
    changes += 1;
    keep(key, edit);
    if (!wasUnsaved) drawHead();
    clearTimeout(timer);
    timer = setTimeout(check, TYPING_PAUSE_MS);
  }

  async function check(route = "cases/try") {
    clearTimeout(timer);
    const asked = changes;
    /** @type {Tried} */
    const tried = await post(route, edit);
    if (asked === changes) showOutcome(tried);
    return tried;
  }

  /** @param {Tried} tried */
  function showOutcome({ problem, notices }) {
    const isInPlace = control.showProblem(problem);
    fill(
      messages,
      problem && !isInPlace && problemView(problem, remedies(problem)),
      notices.map((notice) => callout("unknown", notice)),
    );
  }

  /** @param {Problem} problem */
  function remedies({ code }) {
    if (code === "edit_reaches_further") return wholeFileLink(edit.suite, edit.file);
    if (code !== "changed_elsewhere") return null;
    const asNew = () => {
      Object.assign(edit, { kind: "new" });
      onChange();
      drawHead();
    };
    return h(
      "div.line",
      button(t("Load the file's version"), discard, { small: true }),
      edit.kind === "case" && button(t("Keep mine as a new case"), asNew, { small: true }),
    );
  }

  const pointAtProblem = () => node.querySelector(".in-place, .refused")?.scrollIntoView({ block: "center" });

  /** @param {string} mode */
  async function switchTo(mode) {
    const tried = control.isValid() ? await check() : null;
    if (tried?.applied) {
      Object.assign(edit, { text: tried.text, value: mode === "form" ? tried.value : null });
      control = drawBody();
      showOutcome(tried);
    }
    drawHead();
    pointAtProblem();
  }

  async function save(runs = false) {
    if (isSaving || !control.isValid()) return;
    isSaving = true;
    // What is typed during the save would be lost with the redraw after it.
    body.inert = true;
    try {
      const { saved, ids } = await check("cases/save");
      if (!saved) return pointAtProblem();
      keep(key, null);
      await afterSaving(saved, ids, runs);
    } finally {
      [isSaving, body.inert] = [false, false];
    }
  }

  async function discard() {
    if (!(await confirmed({ title: t("Discard your changes?"), action: t("Discard"), danger: true }))) return;
    keep(key, null);
    await show();
  }

  async function remove() {
    const question = { title: t("Delete this case?"), text: t("It is removed from {0}.", edit.file) };
    if (!(await confirmed({ ...question, action: t("Delete"), danger: true }))) return;
    await post("cases/remove", edit);
    keep(key, null);
    navigate({ view: "cases" });
  }

  function duplicate() {
    const place = address({ view: "cases", file: edit.suite, new: title });
    const value = { ...copyOf(edit.value), id: `${title}-copy` };
    keep(place, { suite: edit.suite, file: edit.file, kind: "new", text: null, value });
    location.hash = place;
  }

  function drawHead() {
    const modes = [
      { value: "form", label: t("Form") },
      { value: "text", label: language },
    ];
    const isUnsaved = Boolean(unsavedAt(key));
    fill(
      head,
      h("div.names", h("h1", title, isUnsaved && badge(t("Unsaved"), "unknown")), h("span.note", edit.file)),
      h(
        "div.actions",
        edit.kind !== "file" && segments(modes, edit.value ? "form" : "text", switchTo, t("Edit as")),
        edit.kind === "case" && edit.value && iconButton("copy", t("Duplicate"), duplicate),
        edit.kind === "case" && iconButton("trash", t("Delete this case"), remove),
        isUnsaved && button(t("Discard"), discard, { kind: "ghost" }),
        button(t("Save"), () => save(), { icon: "save", title: "Ctrl+S" }),
        button(t("Save and run"), () => save(true), { kind: "primary", icon: "play" }),
      ),
    );
  }

  /** @param {KeyboardEvent} event */
  function onKey(event) {
    if (event.key !== "s" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    save();
  }

  const node = h("div.case-editor", head, messages, body);
  addEventListener("keydown", onKey);
  scope.onLeave(() => {
    clearTimeout(timer);
    removeEventListener("keydown", onKey);
  });
  drawHead();
  if (unsavedAt(key) || edit.kind === "file") check().then(pointAtProblem);
  return node;
}

/** @type {(file: string, source: string) => HTMLElement} */
export function wholeFileLink(file, source) {
  const href = address({ view: "cases", file, source: source === file ? "" : source });
  return h("a.button.small", { href }, t("Edit the whole file"));
}
