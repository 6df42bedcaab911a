// The frame around the views: the tabs, and which view the address shows.

import { fill, h } from "../base/dom.js";
import { address, onRoute, route } from "../base/route.js";
import { startPage } from "../base/settings.js";
import { t } from "../base/words.js";
import { iconButton } from "../controls/buttons.js";
import { errorState } from "../controls/content.js";
import { topBar } from "../controls/frame.js";
import { icon } from "../controls/icons.js";
import { toast } from "../controls/overlays.js";
import { listenToKeys, showKeys } from "./keys.js";
import { problemView } from "./problem.js";
import { connect, get, Refusal, watch } from "./server.js";

const top = h("div.shell-top");
const banner = h("div.offline", { role: "alert", hidden: true });
const stage = h("div.stage");

/** @type {View[]} */
let views = [];
let project = "";
let shown = newScope();

/** @param {View[]} all The first is the one that opens. */
export async function startShell(all) {
  views = all;
  const [facts] = await Promise.all([get("page"), connect(showConnection)]);
  project = facts.project;
  startPage({ phrases: facts.phrases, language: facts.language, redraw: show });
  fill(/** @type {HTMLElement} */ (document.getElementById("app")), top, banner, stage);
  addEventListener("unhandledrejection", (event) => {
    if (!(event.reason instanceof Refusal)) return;
    event.preventDefault();
    toast(event.reason.message, "error");
  });
  listenToKeys(views, () => shown.shortcuts);
  onRoute(show);
  await show();
}

function currentView() {
  return views.find((view) => view.name === route().view) ?? views[0];
}

function drawTabs() {
  const current = currentView();
  const tabs = views.map((view) => {
    return { label: view.label(), href: address({ view: view.name }), icon: view.icon, current: view === current };
  });
  const help = iconButton("help", t("Keyboard"), () => showKeys(views, shown.shortcuts));
  fill(top, topBar({ tabs, extra: [h("span.project", icon("folder"), project), help] }));
}

/** Draws the view that the address names, anew. */
export async function show() {
  const view = currentView();
  shown.leave();
  const scope = newScope();
  shown = scope;
  document.title = `${view.label()} · ${project} · towtank`;
  drawTabs();
  stage.ariaBusy = "true";
  const content = await drawn(view, scope);
  if (scope !== shown) return;
  fill(stage, content);
  stage.ariaBusy = null;
}

/**
 * @param {View} view
 * @param {Scope} scope
 */
async function drawn(view, scope) {
  try {
    return await view.draw({ ...route() }, scope);
  } catch (error) {
    if (error instanceof Refusal) return h("main.page", problemView(error.problem));
    reportError(error);
    return h("main.page", errorState({ title: t("This page could not be drawn"), text: String(error) }));
  }
}

function newScope() {
  /** @type {(() => void)[]} */
  const endings = [];
  /** @type {Shortcut[]} */
  const shortcuts = [];
  let hasLeft = false;
  /** @type {Scope} */
  const scope = {
    watch: (topic, onValue) => hasLeft || endings.push(watch(topic, onValue)),
    keys: (more) => shortcuts.push(...more),
    onLeave: (end) => (hasLeft ? end() : endings.push(end)),
  };
  const leave = () => {
    hasLeft = true;
    for (const end of endings) end();
  };
  return { ...scope, shortcuts, leave };
}

/** @param {boolean} isConnected */
function showConnection(isConnected) {
  banner.hidden = isConnected;
  fill(banner, icon("alert"), t("The server has stopped. Run towtank ui again, and open the address that it prints."));
}
