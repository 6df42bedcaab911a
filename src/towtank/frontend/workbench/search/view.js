// Search: start `audit`, `sweep` or `race`, and read what they found.

import { fill, h } from "../../base/dom.js";
import { dotted, moment } from "../../base/format.js";
import { amendRoute, pushRoute, route } from "../../base/route.js";
import { t } from "../../base/words.js";
import { button } from "../../controls/buttons.js";
import { rowContent, virtualList } from "../../controls/list.js";
import { orProblem, problemView } from "../problem.js";
import { get, latest } from "../server.js";
import { commands, searchForm, searchProgress } from "./form.js";
import { findingTrial, outcomeOf, searchResults } from "./results.js";

/** @type {View} */
export const searchView = {
  name: "search",
  icon: "search",
  label: () => t("Search"),
  draw(_place, scope) {
    const detail = h("div.detail");
    const list = virtualList({ label: t("Searches"), drawRow: searchRow, onSelect: (each) => go(each.id) });
    const none = h("p.note.nothing", { hidden: true }, t("Earlier searches are listed here."));
    const going = searchProgress();
    let drawings = 0;
    let hasLeft = false;

    /** @param {string | null} search */
    function go(search) {
      pushRoute({ search, finding: null, step: null });
      detail.scrollTop = 0;
      return redraw();
    }

    async function content() {
      const { search, finding, file } = route();
      if (search) {
        const found = await get("search/one", { search });
        return finding ? findingTrial(found, finding) : searchResults(found, redraw);
      }
      if (isSearching()) return going.node;
      const problem = latest("search")?.problem;
      return h("div.stack", problem && problemView(problem), latest("suites") && searchForm(latest("suites"), file));
    }

    async function redraw() {
      drawings += 1;
      const own = drawings;
      const [searches, drawn] = await Promise.all([get("search/list"), orProblem(content)]);
      if (own !== drawings || hasLeft) return;
      none.hidden = searches.length > 0;
      list.setItems(searches);
      list.select(searches.find((/** @type {Json} */ each) => each.id === route().search));
      fill(detail, drawn);
    }

    // A search that had ended before this view was drawn does not open by itself.
    const seen = latest("search");
    let wasSearching = isSearching();
    scope.watch("search", (/** @type {import("./form.js").SearchState} */ search) => {
      going.update(search);
      if (search.id && search !== seen && !route().search) amendRoute({ search: search.id });
      if (!(wasSearching && isSearching())) redraw();
      wasSearching = isSearching();
    });
    // The form offers the suites, and is not drawn anew under the user's hands for a mere save.
    let files = "";
    scope.watch("suites", (/** @type {ListedSuite[]} */ suites) => {
      const now = JSON.stringify(suites.map((suite) => [suite.file, !suite.problem]));
      if (now !== files) redraw();
      files = now;
    });
    scope.onLeave(() => {
      hasLeft = true;
    });
    scope.keys([
      ["j", t("Earlier search"), () => list.move(1)],
      ["k", t("Later search"), () => list.move(-1)],
      ["n", t("New search"), () => go(null)],
    ]);
    const toolbar = h(
      "div.toolbar",
      button(t("New search"), () => go(null), { icon: "plus", key: "n" }),
    );
    return h("main.split.searches", h("aside", toolbar, none, list.node), detail);
  },
};

const isSearching = () => ["running", "stopping"].includes(latest("search")?.state);

/** @param {Json} search */
function searchRow(search) {
  const { status, words } = outcomeOf(search);
  const title = commands()[search.command]?.title ?? search.command;
  return rowContent({ status, title, aside: words, detail: dotted(search.suite, moment(search.started)) });
}
