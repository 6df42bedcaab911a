// The report's first page.

import { h } from "../base/dom.js";
import { dotted } from "../base/format.js";
import { asText, firstLine } from "../base/values.js";
import { count, say, t } from "../base/words.js";
import { block, card, commandLine, facts, fold, some } from "../controls/content.js";
import { comparisonView } from "../views/comparison.js";
import { setAsideCard } from "../views/set_aside.js";
import { failureCards } from "./failure_map.js";
import { findingCards } from "./findings.js";
import { gatesCard } from "./gates.js";
import { headline } from "./headline.js";
import { caseLink, casesLink } from "./links.js";
import { routingCard } from "./routing.js";
import { run } from "./store.js";
import { tableCards } from "./tables.js";
import { trendCard } from "./trend.js";

export function overview() {
  return h(
    "main.page",
    headline(),
    run.findings ? findingCards(run.findings) : runCards(),
    fold(t("About this run"), provenance),
  );
}

function runCards() {
  /** @type {(kind: string, name: string) => Child} */
  const groupLink = (kind, name) => casesLink({ [kind]: name }, name);
  return [
    gatesCard(),
    missesCard(run.misses ?? []),
    run.comparison && comparisonView(run.comparison, { caseLink, groupLink }),
    failureCards(),
    setAsideCard(run.set_aside ?? [], caseLink),
    trendCard(),
    h("div.grid", routingCard(), tableCards()),
  ];
}

/** @param {Json[]} misses */
function missesCard(misses) {
  const links = (/** @type {Json[]} */ cases) =>
    h(
      "p.line",
      cases.map(({ id, suite }) => caseLink(id, suite)),
    );
  /** @type {(miss: Json, at: number) => HTMLElement} */
  const item = ({ reason, cases, command }, at) => {
    const content = () =>
      h("div.stack", block(say(reason)), some(cases, 20, links), commandLine(command, t("Record what changed")));
    return fold(dotted(firstLine(say(reason)), count(cases.length, "case")), content, at === 0);
  };
  const items = some(misses, 5, (shown) => shown.map(item));
  return misses.length > 0 && card({ name: "misses", title: t("Changed since the recording") }, items);
}

function provenance() {
  const { options = {}, environments, ...rest } = run.provenance;
  const given = Object.entries(options).filter(([, value]) => value && value.length !== 0);
  const pairs = [["id", run.id], ...Object.entries(rest), ...given, ["environments", environments]];
  return facts(pairs.map(([name, value]) => [name, value && asText(value)]));
}
