// The suites and their cases.

import { fill, h } from "../../base/dom.js";
import { t } from "../../base/words.js";
import { card } from "../../controls/content.js";
import { problemView } from "../problem.js";

/** @type {View} */
export const runView = {
  name: "run",
  icon: "play",
  label: () => t("Run"),
  draw(_place, scope) {
    const page = h("main.page.stack");
    scope.watch("suites", (suites) => fill(page, suites.map(suiteCard)));
    return page;
  },
};

/** @param {ListedSuite} suite */
function suiteCard(suite) {
  const cases = suite.cases.map((each) => h("div", each.id));
  return card({ title: suite.file }, suite.problem ? problemView(suite.problem) : cases);
}
