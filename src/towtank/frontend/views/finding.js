// What `audit`, `sweep` or `race` found, as a story: what goes wrong, how it comes about, and where to mend it.

import { h } from "../base/dom.js";
import { dotted, duration } from "../base/format.js";
import { asText, clip } from "../base/values.js";
import { say, t } from "../base/words.js";
import { block, commandLine, facts, some } from "../controls/content.js";
import { badge, mark } from "../controls/marks.js";
import { faultLabel, findingLabel } from "./names.js";
import { reasonView } from "./reason.js";
import { kindIcon, stepError, stepSummary } from "./step_text.js";

/** @param {string} harm */
function harmName(harm) {
  /** @type {Record<string, string>} */
  const names = {
    money: t("money"),
    leak: t("leak"),
    wrong_answer: t("wrong answer"),
    crash: t("no answer"),
    delay: t("delay"),
  };
  return names[harm] ?? harm;
}

/**
 * @param {Finding} finding
 * @param {object} [options]
 * @param {Child} [options.title] In place of its id, such as a link.
 * @param {Child} [options.actions]
 * @param {(id: string) => Child} [options.linkTo] Shows the id of another finding with the same cause.
 * @param {(id: number) => void} [options.onStep]
 */
export function findingView(finding, { title = finding.id, actions, linkTo = (id) => id, onStep } = {}) {
  const [first, ...rest] = say(finding.reason).split("\n");
  const { how, steps = [], also = [] } = finding;
  const label = findingLabel(finding.kind);
  const head = h(
    "header.line",
    mark(finding.accepted || finding.default ? "unknown" : "fail"),
    h("h3", label ? [label, " ", h("code.note", title)] : title),
    finding.harm && !finding.default && badge(harmName(finding.harm), finding.accepted ? "" : "fail"),
    finding.accepted && badge(t("accepted")),
    actions && h("div.actions", actions),
  );
  const told = h(
    "div.stack",
    h(
      "div.part",
      h("h4", t("What goes wrong")),
      block(first, "p.text.lede"),
      rest.length > 0 && h("div.found", reasonView(rest)),
      finding.remedy && block(say(finding.remedy), "p.text"),
      finding.matters_if && block(say(finding.matters_if), "p.text.note"),
    ),
    how.length > 0 &&
      h(
        "div.part",
        h("h4", t("How it comes about")),
        h(
          "ol.how",
          how.map((line) => h("li.text", line)),
        ),
      ),
    facts([
      [t("In your code"), finding.place && h("code", finding.place)],
      [t("Setting"), finding.setting && h("code", finding.setting)],
      [t("Case"), finding.case !== finding.id && finding.case],
      [
        t("Same cause"),
        also.length > 0 &&
          h(
            "span.line",
            also.map(({ id }) => badge(linkTo(id))),
          ),
      ],
    ]),
  );
  const played =
    steps.length > 0 && h("div.part", h("h4", t("Step by step")), lanes(steps, { blamed: finding.step, onStep }));
  return h(
    "article.finding",
    head,
    h("div.telling", told, played),
    finding.again && commandLine(finding.again, t("Reproduce it")),
  );
}

/**
 * Time runs down, and what happens at once lies side by side.
 * @param {Step[]} steps
 * @param {{blamed?: number | null, onStep?: (id: number) => void}} options
 */
function lanes(steps, { blamed, onStep } = {}) {
  const { names, laneOf } = assignLanes(steps);
  /** @type {(step: Step, row: number) => Child} */
  const cells = (step, row) => {
    const place = { gridRow: row + 2, gridColumn: (laneOf.get(step) ?? 0) + 2 };
    const isInjected = step.served_by === "fault";
    const event = h(
      `${onStep ? "button" : "div"}.event.${step.id === blamed ? "fail" : ""}.${isInjected ? "unknown" : ""}`,
      { style: place, "data-kind": step.kind, onclick: () => onStep?.(step.id) },
      kindIcon(step),
      h(
        "span",
        isInjected && badge(faultLabel(asText(step.meta?.fault)) || t("fault"), "unknown"),
        clip(stepSummary(step), 120),
        step.kind === "tool" && step.error && h("span.result.broken", clip(stepError(step) ?? "", 120)),
      ),
    );
    const time = h("span.note.time", { style: { gridRow: row + 2 } }, step.start != null && duration(step.start));
    return [time, event];
  };
  return some(steps, 24, (shown) => {
    const rails = names.map((name, lane) => [
      names.length > 1 && h("b.lane", { style: { gridColumn: lane + 2 } }, name),
      h("i.rail", { style: { gridColumn: lane + 2, gridRow: `2 / ${shown.length + 2}` } }),
    ]);
    const style = { gridTemplateColumns: `max-content repeat(${names.length}, minmax(150px, 1fr))` };
    return h("div.scroll", h("div.lanes", { style }, rails, shown.map(cells)));
  });
}

/**
 * A session has one lane, and another for each turn that begins before the one in that lane has ended.
 * @param {Step[]} steps
 */
function assignLanes(steps) {
  /** @type {{session: string, until: number}[]} */
  const taken = [];
  /** @type {Map<Step, number>} */
  const laneOf = new Map();
  for (const turn of Map.groupBy(steps, (step) => `${step.turn} ${step.session}`).values()) {
    const [{ session = "", id: first }] = turn;
    const { id: until } = turn.findLast(({ kind }) => kind !== "state") ?? turn[0];
    const free = taken.findIndex((lane) => lane.session === session && lane.until < first);
    const lane = free >= 0 ? free : taken.length;
    taken[lane] = { session, until };
    for (const step of turn) laneOf.set(step, lane);
  }
  const names = taken.map((lane) => {
    const own = taken.filter(({ session }) => session === lane.session);
    const message = own.length > 1 && t("message {0}", own.indexOf(lane) + 1);
    return dotted(lane.session && t("session {0}", lane.session), message);
  });
  return { names, laneOf };
}
