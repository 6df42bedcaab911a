// Before a talk: the agent, who the model is, and for a fork the step to start from.

import { fill, h } from "../../base/dom.js";
import { dotted } from "../../base/format.js";
import { address, navigate } from "../../base/route.js";
import { remember, remembered } from "../../base/settings.js";
import { count, t } from "../../base/words.js";
import { button } from "../../controls/buttons.js";
import { card, emptyState } from "../../controls/content.js";
import { field, searchBox, select } from "../../controls/fields.js";
import { icon } from "../../controls/icons.js";
import { conversation } from "../../views/conversation.js";
import { orProblem } from "../problem.js";
import { get } from "../server.js";
import { startTalk } from "./actions.js";

/** @typedef {Record<string, string>} Place */

/** @type {(place: Place, scope: Scope) => HTMLElement} */
export function newTalkView(place, scope) {
  const setting = settingForm(place, scope);
  const start = button(t("Start the talk"), () => startTalk(setting.read()), { kind: "primary", icon: "chat" });
  const intro = t(
    "Chat as a user would. Nothing is written for real unless you allow it, and you can save what happened as a case.",
  );
  return h("div.talk-start", h("h1", t("Talk to the agent")), h("p.note", intro), setting.node, h("div", start));
}

/**
 * For a stored trial, or a conversation in a log.
 * @param {Place} place
 * @param {Scope} scope
 */
export async function newForkView(place, scope) {
  const { run, suite, log, entry } = place;
  /** @type {ForkOrigin} */
  const origin = log ? { log, entry } : { run, suite, case: place.case, trial: Number(place.trial || 1) };
  /** @type {{steps: Step[]}} */
  const { steps } = await get("talk/source", { ...origin });
  const setting = settingForm({ file: place.file || suite }, scope);
  let step = Number(place.step) || steps.findLast((each) => each.turn)?.id || 1;
  const start = button("", () => startTalk({ ...setting.read(), origin: { ...origin, step } }), { kind: "primary" });

  /** @param {number} id */
  function choose(id) {
    step = id;
    chat.point(id);
    fill(start, icon("fork"), t("Fork at step {0}", id));
  }

  const chat = conversation({ steps, showsModel: true, onStep: (each) => choose(each.id) });
  choose(step);
  requestAnimationFrame(() => chat.point(step));
  const intro = t("The steps before it are replayed, with no model call and no write. Then you take over.");
  const saveAsItIs = () => navigate({ view: "cases", log, entry, file: setting.read().suite });
  const actions = h("div.line", start, log && button(t("Save as a case"), saveAsItIs, { icon: "save" }));
  const title = dotted(place.case || log, entry);
  return h(
    "div.fork-start",
    card({ title, note: t("Choose the step to change") }, chat.node),
    h("div.talk-start", h("h1", t("Fork")), h("p.note", intro), setting.node, actions),
  );
}

/** @param {Place} place */
export async function logsView(place) {
  /** @type {string[]} */
  const files = await get("talk/logs");
  if (!files.length) {
    const text = t("Put a log or a tracing tool's export in the project's folder: JSON, JSON Lines or a table.");
    return emptyState({ icon: "file", title: t("No log was found"), text });
  }
  const found = h("div.log-entries");
  const asked = { log: place.log || files[0], keyword: "" };

  /** @param {Partial<typeof asked>} changes */
  async function search(changes) {
    const { log, keyword } = Object.assign(asked, changes);
    const content = await orProblem(() => entriesOf(log, keyword));
    if (log === asked.log && keyword === asked.keyword) fill(found, content);
  }

  await search({});
  const options = files.map((file) => [file, file]);
  const file = select(options, asked.log, (log) => search({ log }));
  const box = searchBox("", (keyword) => search({ keyword }), t("Search the conversations"));
  return h("div.talk-start", h("h1", t("Fork a conversation from a log")), field(t("Log"), file), box, found);
}

/** @type {(log: string, keyword: string) => Promise<Child>} */
async function entriesOf(log, keyword) {
  /** @type {{id: string, text: string, turns: number}[]} */
  const entries = await get("talk/log", { log, keyword });
  const links = entries.map(({ id, text, turns }) =>
    h(
      "a",
      { href: address({ view: "talk", log, entry: id }) },
      h("span", text || id),
      h("span.note", count(turns, "turn")),
    ),
  );
  return links.length ? links : h("p.note", t("No conversation mentions that."));
}

/** @type {(place: Place, scope: Scope) => FormPart} */
function settingForm({ file }, scope) {
  const setting = { suite: file || remembered("talk-suite") || "", model: remembered("talk-model") || "played" };
  const suites = h("div");
  /** @type {(name: "suite" | "model", value: string) => void} */
  const set = (name, value) => {
    setting[name] = value;
    remember(`talk-${name}`, value);
  };
  scope.watch("suites", (/** @type {ListedSuite[]} */ listed) => {
    const files = listed.map((each) => each.file);
    if (!files.includes(setting.suite)) setting.suite = files[0] ?? "";
    const options = files.map((each) => [each, each]);
    const choice = select(options, setting.suite, (value) => set("suite", value));
    const none = h("a", { href: address({ view: "run" }) }, t("There is no suite yet. Make one first."));
    fill(suites, files.length ? field(t("Suite whose agent answers"), choice) : none);
  });
  /** @type {(value: string, name: string, title: string, text: string) => HTMLElement} */
  const option = (value, name, title, text) => {
    const checked = value === setting.model;
    const radio = h("input", { type: "radio", name: "model", checked, onchange: () => set("model", value) });
    return h("label.option", radio, h("b", icon(name), title), h("span.note", text));
  };
  const models = h(
    "div.sides",
    { role: "radiogroup", "aria-label": t("Model") },
    option(
      "played",
      "user",
      t("I play the model"),
      t("You pick its tool calls and type its replies. No key, no cost."),
    ),
    option("live", "spark", t("The live model"), t("The agent asks its own model, with your key.")),
  );
  return { node: h("div.stack", suites, models), read: () => setting };
}
