// Talk and Fork: the list of talks, beside the one that is open.

import { fill, h } from "../../base/dom.js";
import { dotted } from "../../base/format.js";
import { address, navigate } from "../../base/route.js";
import { language, t } from "../../base/words.js";
import { button } from "../../controls/buttons.js";
import { icon } from "../../controls/icons.js";
import { problemView } from "../problem.js";
import { get, Refusal } from "../server.js";
import { sessionView } from "./session.js";
import { logsView, newForkView, newTalkView } from "./start.js";

/** @type {View} */
export const talkView = {
  name: "talk",
  icon: "chat",
  label: () => t("Talk"),
  async draw(place, scope) {
    const list = h("nav.talk-list", { "aria-label": t("Talks") });
    const drawList = (/** @type {ListedTalk[]} */ talks) => {
      const rows = talks.map((talk) => row(talk, talk.id === place.id));
      fill(list, rows.length ? rows : h("p.note", t("Your talks are kept here, also after you close the tab.")));
    };
    drawList(await get("talk/list"));
    scope.watch("talks", drawList);
    const goTo = (/** @type {Record<string, Json>} */ where) => () => navigate({ view: "talk", ...where });
    scope.keys([["n", t("New talk"), goTo({})]]);
    const toolbar = h(
      "div.toolbar",
      button(t("New talk"), goTo({}), { icon: "plus" }),
      button(t("From a log"), goTo({ logs: 1 }), { kind: "ghost", icon: "file" }),
    );
    return h("main.split.talks", h("aside", toolbar, list), await detail(place, scope));
  },
};

/** @type {(place: Record<string, string>, scope: Scope) => Promise<HTMLElement>} */
async function detail(place, scope) {
  try {
    if (place.id) return await sessionView(place.id, scope);
    if (place.run || place.entry) return h("div.detail", await newForkView(place, scope));
    return h("div.detail", place.logs || place.log ? await logsView(place) : newTalkView(place, scope));
  } catch (error) {
    if (error instanceof Refusal) return h("div.detail", problemView(error.problem));
    throw error;
  }
}

/** @type {(talk: ListedTalk, isCurrent: boolean) => HTMLElement} */
function row({ id, title, state, origin, started }, isCurrent) {
  const attributes = {
    href: address({ view: "talk", id }),
    "aria-current": isCurrent ? "page" : null,
    "data-state": state,
  };
  const note = dotted(
    origin?.step && t("fork at step {0}", origin.step),
    state === "waiting" ? t("waits for you") : when(started),
  );
  return h(
    "a",
    attributes,
    icon(origin?.step ? "fork" : "chat"),
    h("span.name", title || t("New talk")),
    h("span.note", note),
  );
}

/** @param {string} iso */
function when(iso) {
  const date = new Date(iso);
  const isToday = date.toDateString() === new Date().toDateString();
  return date.toLocaleString(language(), isToday ? { timeStyle: "short" } : { dateStyle: "medium" });
}
