// Review: the queue of verdicts that need a person, worked by keyboard.

import { fill, h } from "../../base/dom.js";
import { moment } from "../../base/format.js";
import { address, amendRoute, navigate } from "../../base/route.js";
import { t } from "../../base/words.js";
import { button, segments } from "../../controls/buttons.js";
import { emptyState } from "../../controls/content.js";
import { select } from "../../controls/fields.js";
import { rowContent, virtualList } from "../../controls/list.js";
import { progress } from "../../controls/marks.js";
import { get, latest, post } from "../server.js";
import { show } from "../shell.js";
import { gatesPanel, itemCard, statusOf, whyInWords } from "./cards.js";

/** @type {Record<string, (item: ReviewItem) => boolean>} */
const SHELVES = {
  open: (item) => Boolean(item.why) && !item.label,
  done: (item) => Boolean(item.label),
  all: () => true,
};
/** @type {Promise<unknown>} */
let working = Promise.resolve();

/**
 * Keys may come faster than the server answers, so each action waits for the one before it.
 * @param {() => unknown} action
 */
function inTurn(action) {
  working = working.catch(() => {}).then(action);
  // A refusal must still reach the shell, which shows it.
  working.then();
}

/** @type {View} */
export const reviewView = {
  name: "review",
  icon: "inbox",
  label: () => t("Review"),
  async draw(place, scope) {
    await working.catch(() => {});
    const history = latest("history");
    /** @type {ReviewQueue} */
    const queue = await get("review/queue", { run: place.run });
    if (queue.run) return queueView(queue, place.shelf in SHELVES ? place.shelf : "open", scope);
    // A run that is going on may yet bring something.
    scope.watch("history", (now) => now !== history && show());
    const text = t(
      "A reply comes here when a judge scores it low or is in doubt, or when its case has the check “A person must answer yes to”.",
    );
    const action = h("a.button", { href: address({ view: "cases" }) }, t("Add a check"));
    return h("main.page", emptyState({ title: t("Nothing to review"), text, action }));
  },
};

/** @type {(queue: ReviewQueue, firstShelf: string, scope: Scope) => HTMLElement} */
function queueView(queue, firstShelf, scope) {
  const [top, detail, gates] = [h("div.queue-head"), h("div.detail"), h("div.review-gates")];
  /** @param {ReviewItem} item */
  const drawRow = (item) => {
    const about = item.label?.note || item.question;
    return rowContent({ status: statusOf(item), title: item.case, aside: whyInWords(item), detail: about });
  };
  const list = virtualList({ label: t("Review"), drawRow, onSelect: open });
  let [shelf, isApplying] = [firstShelf, false];
  /** @type {{item: ReviewItem, note: HTMLInputElement, loaded: Promise<void>} | undefined} */
  let shown;
  const onShelf = (name = shelf) => queue.items.filter(SHELVES[name]);

  /** @param {ReviewItem | undefined} item */
  function open(item) {
    const made = item && itemCard(queue.run, item, { answer, skip: () => move(1) });
    shown = made && { item, ...made };
    list.select(item);
    let title = shelf === "done" ? t("No answers yet") : t("All reviewed");
    if (!queue.items.length) title = t("Nothing to review");
    const text = t("Answers are saved in the folder labels, beside the suite. Commit it, and CI follows them too.");
    fill(detail, made?.node ?? emptyState({ icon: "check", title, text }));
  }

  /** @param {ReviewItem | undefined} item */
  function redraw(item) {
    list.setItems(onShelf());
    drawPanels();
    open(item);
  }

  function drawPanels() {
    const [left, done] = [onShelf("open").length, onShelf("done").length];
    const shelves = [
      { value: "open", label: t("To review"), count: left },
      { value: "done", label: t("Answered"), count: done },
      { value: "all", label: t("All"), count: queue.items.length },
    ];
    const undoing = button(t("Undo"), undo, { kind: "ghost", small: true, key: "u", disabled: !queue.undoable });
    fill(
      top,
      h("div.line", runChoice(queue.run), undoing),
      segments(shelves, shelf, (name) => chooseShelf(name, onShelf(name)[0]), t("Review")),
      progress(done / (left + done || 1)),
    );
    fill(gates, gatesPanel(queue, isApplying, apply));
  }

  /** @type {(name: string, item: ReviewItem | undefined) => void} */
  function chooseShelf(name, item) {
    shelf = name;
    if (top.isConnected) amendRoute({ shelf });
    redraw(item);
  }

  /** @param {number} by */
  function move(by) {
    inTurn(() => list.move(by));
  }

  /** @param {boolean} human */
  function answer(human) {
    inTurn(async () => {
      if (!shown) return;
      const { item, note, loaded } = shown;
      await loaded;
      const [before, { suite, key, label: seen }] = [onShelf(), item];
      item.label = await post("review/answer", { run: queue.run, suite, key, human, note: note.value, seen });
      queue.undoable += 1;
      queue.is_stale = true;
      redraw(before[before.indexOf(item) + 1] ?? (shelf === "open" ? onShelf()[0] : item));
      if (!onShelf("open").length) apply();
    });
  }

  function undo() {
    inTurn(async () => {
      if (!queue.undoable) return;
      queue.undoable -= 1;
      const { suite, key, label } = await post("review/undo");
      const item = queue.items.find((each) => each.suite === suite && each.key === key);
      const note = item?.label?.note ?? "";
      if (item) item.label = label;
      queue.is_stale = true;
      if (item && !SHELVES[shelf](item)) chooseShelf(SHELVES.open(item) ? "open" : "all", item);
      else redraw(item ?? shown?.item);
      // The note may still be right, though the answer was not.
      if (shown && !label) shown.note.value = note;
    });
  }

  function apply() {
    inTurn(async () => {
      if (!queue.is_stale) return;
      isApplying = true;
      drawPanels();
      try {
        Object.assign(queue, await post("review/apply", { run: queue.run }), { is_stale: false });
        if (top.isConnected) amendRoute({ run: queue.run });
      } finally {
        isApplying = false;
        drawPanels();
      }
    });
  }

  scope.keys([
    ["y", t("Yes"), () => answer(true)],
    ["n", t("No"), () => answer(false)],
    ["c", t("Write a note"), () => inTurn(() => shown?.note.focus())],
    ["u", t("Undo"), undo],
    ["s", t("Skip"), () => move(1)],
    ["j", t("Next verdict"), () => move(1)],
    ["k", t("Previous verdict"), () => move(-1)],
    ["a", t("Update the gates"), apply],
  ]);
  scope.watch("history", () => top.isConnected && drawPanels());
  redraw(onShelf()[0]);
  return h("main.split.review", h("aside", top, list.node, gates), detail);
}

/** @param {string} current */
function runChoice(current) {
  /** @type {Json[]} */
  const runs = latest("history") ?? [];
  const labelled = runs.map((run) => [run.id, t("Run {0}", moment(run.started))]);
  if (!runs.some((run) => run.id === current)) labelled.unshift([current, t("Run {0}", current)]);
  /** @param {string} run */
  const go = (run) => navigate({ view: "review", run });
  return select(labelled, current, go, { "aria-label": t("The run under review") });
}
