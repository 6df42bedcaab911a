// Starts the report, and draws the page that the address asks for.

import { afterPaint, fill, h } from "../base/dom.js";
import { onRoute, pushRoute, route } from "../base/route.js";
import { startPage } from "../base/settings.js";
import { t } from "../base/words.js";
import { topBar } from "../controls/frame.js";
import { kbd } from "../controls/marks.js";
import { overview } from "./overview.js";
import { loadRun, loadSearch, run } from "./store.js";
import { TrialsPage } from "./trials.js";

/** @type {TrialsPage | undefined} */
let trials;

function keyHints() {
  /** @type {(label: string, ...keys: string[]) => HTMLElement} */
  const hint = (label, ...keys) => h("span.note.hint", keys.map(kbd), label);
  return [hint(t("Search"), "/"), hint(t("Trials"), "j", "k"), hint(t("Steps"), "←", "→")];
}

async function draw() {
  trials = route().view === "trials" ? new TrialsPage() : undefined;
  const tabs = [
    { label: t("Overview"), href: "#overview", icon: "chart", current: !trials },
    { label: t("Trials"), href: "#trials", icon: "list", current: Boolean(trials), count: run.rows.length },
  ];
  const bar = topBar({ tabs: run.rows.length ? tabs : [tabs[0]], extra: trials && keyHints() });
  fill(document.getElementById("app") ?? document.body, bar, trials?.node ?? overview());
  await trials?.start();
}

function searchFromOverview() {
  pushRoute({ view: "trials" });
  draw();
  trials?.focusSearch();
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || !(target instanceof Element)) return;
  const action = trials ? trials.actionFor(key, target) : key === "/" && searchFromOverview;
  if (!action) return;
  event.preventDefault();
  action();
}

await loadRun();
startPage({ phrases: run.phrases, language: run.language, redraw: draw });
onRoute(() => {
  draw();
  scrollTo(0, 0);
});
addEventListener("keydown", onKey);
await draw();
// The search's texts can be large, so the page shows first.
await afterPaint();
await loadSearch();
performance.mark("ready to search");
