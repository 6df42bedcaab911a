// The buttons that start and stop a run, and its settings.

import { fill, h } from "../../base/dom.js";
import { number } from "../../base/format.js";
import { t } from "../../base/words.js";
import { button, iconButton } from "../../controls/buttons.js";
import { checkbox, field, select, textInput } from "../../controls/fields.js";
import { icon } from "../../controls/icons.js";
import { badge } from "../../controls/marks.js";
import { dialog } from "../../controls/overlays.js";
import { latest, post } from "../server.js";
import { currentRun, hasFailed, isBusy, runAll, runCases, stopRun } from "./state.js";

/** @param {ReturnType<typeof import("./list.js").caseList>} list */
export function runButtons(list) {
  // The buttons stay the same elements, so that neither a click nor the focus is lost while results come in.
  const main = button("", () => (isBusy() ? stopRun() : runChosen()), { kind: "primary" });
  const failed = button(t("Rerun failed"), runFailed, { icon: "refresh" });
  const clear = iconButton("close", t("Clear the selection"), list.untick);
  let label = "";

  const chosen = () => (list.ticked().length ? list.ticked() : list.filtered());

  function runChosen() {
    const entries = chosen();
    if (!isBusy()) return entries ? runCases(entries) : runAll();
  }

  function runFailed() {
    if (!failed.disabled) return runCases(list.cases().filter(hasFailed));
  }

  function mainLabel() {
    if (isBusy()) return currentRun()?.state === "stopping" ? t("End it now") : t("Stop");
    if (list.ticked().length) return t("Run {0} selected", number(list.ticked().length));
    const shown = list.filtered();
    return shown ? t("Run {0} shown", number(shown.length)) : t("Run all");
  }

  function redraw() {
    if (label !== mainLabel()) {
      label = mainLabel();
      fill(main, icon(isBusy() ? "stop" : "play"), label);
    }
    main.classList.toggle("primary", !isBusy());
    main.disabled = !isBusy() && chosen()?.length === 0;
    failed.disabled = isBusy() || !list.cases().some(hasFailed);
    clear.hidden = !list.ticked().length;
  }

  return { node: h("div.toolbar", main, clear, failed), redraw, runChosen, runFailed };
}

/** @param {Scope} scope */
export function settingsBar(scope) {
  const onSave = checkbox(t("Run again on save"), false, (on_save) => change({ on_save }));
  const unusual = h("span.line");
  scope.watch("run/settings", (settings) => {
    Object.assign(onSave.firstElementChild ?? {}, { checked: settings.on_save });
    fill(
      unusual,
      settings.mode !== "live" && badge(t(settings.mode), "accent"),
      settings.repeat && badge(`×${settings.repeat}`, "accent"),
    );
  });
  const open = button(t("Settings"), showSettings, { kind: "ghost", small: true });
  return h("div.toolbar.settings", onSave, h("span.spacer"), unusual, open);
}

/** @param {Json} changes */
function change(changes) {
  // Noted at once, so that a second change does not undo this one before the server has answered.
  return post("run/settings", Object.assign(latest("run/settings"), changes));
}

function showSettings() {
  const { mode, repeat, spend, real_writes } = latest("run/settings");
  const modes = [
    ["live", t("Ask the real model")],
    ["record", t("Ask the real model, and record it")],
    ["replay", t("Replay the recordings")],
  ];
  const onRepeat = (/** @type {string} */ text) =>
    change({ repeat: Number.parseInt(text, 10) > 0 ? Number.parseInt(text, 10) : null });
  const content = [
    field(
      t("Cases without a script"),
      select(modes, mode, (mode) => change({ mode })),
    ),
    field(
      t("Trials of each case"),
      textInput(String(repeat ?? ""), onRepeat, { type: "number", min: 1, placeholder: t("As the suite says") }),
    ),
    h("h3", t("On save")),
    h(
      "p.note",
      t(
        "A click runs the cases as they are written. A save spends nothing and changes nothing, unless you allow it here.",
      ),
    ),
    checkbox([t("Let a save ask live models"), " ", h("code.note", "--spend")], spend, (spend) => change({ spend })),
    checkbox(
      [t("Let a save run tools that may write"), " ", h("code.note", "--real-writes")],
      real_writes,
      (real_writes) => change({ real_writes }),
    ),
  ];
  const { close } = dialog({
    title: t("Settings"),
    content,
    actions: button(t("Done"), () => close(), { kind: "primary" }),
  });
}
