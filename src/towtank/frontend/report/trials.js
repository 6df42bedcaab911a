// The report's second page: the list of trials, beside the one that is open.

import { afterPaint, fill, h } from "../base/dom.js";
import { duration } from "../base/format.js";
import { amendRoute, pushRoute, route } from "../base/route.js";
import { t, term } from "../base/words.js";
import { button } from "../controls/buttons.js";
import { callout, emptyState } from "../controls/content.js";
import { searchBox } from "../controls/fields.js";
import { rowContent, virtualList } from "../controls/list.js";
import { trialDetail, trialHead } from "./detail.js";
import { filterControls, filteredRows, isPerCase, statusOf } from "./filters.js";
import { NO_TRIAL, placeOf, routedRow } from "./links.js";
import { loadSearch, loadTrial, run } from "./store.js";

/** @import { Place } from "../base/route.js" */

/**
 * It outlasts the page, so that Back finds the list where it was left.
 * @type {Row | undefined}
 */
let selected;

export class TrialsPage {
  search = searchBox(route().q ?? "", (q) => this.changeFilters({ q }), t("Search cases, messages and tool results"));
  controls = h("div.controls");
  list = virtualList({ label: t("Trials"), drawRow, onSelect: (row, byClick) => this.choose(row, byClick) });
  detail = h("article.detail", { tabindex: -1 });
  node = h("main.split", h("aside", h("div.filters", this.search, this.controls), this.list.node), this.detail);
  /** @type {ReturnType<typeof trialDetail> | undefined} */
  trial;

  /** Call it once the page is in the document. */
  async start() {
    if (route().q) await loadSearch();
    this.filter(selected);
    (route().case ? this.detail : this.list.node).focus();
  }

  /** @param {Place} changes */
  async changeFilters(changes) {
    amendRoute({ ...changes, ...NO_TRIAL });
    if (route().q) await loadSearch();
    this.filter();
  }

  /** @param {Row} [preferred] */
  filter(preferred) {
    const rows = filteredRows();
    const focused = this.controls.contains(document.activeElement) && document.activeElement?.getAttribute("name");
    fill(
      this.controls,
      filterControls(rows, (changes) => this.changeFilters(changes)),
    );
    if (focused) /** @type {HTMLElement | null} */ (this.controls.querySelector(`[name=${focused}]`))?.focus();
    const row = routedRow() ?? rows.shown.find((each) => each === preferred) ?? rows.shown[0];
    this.list.setItems(rows.shown, row);
    this.select(row);
  }

  /**
   * @param {Row} row
   * @param {boolean} byClick
   */
  choose(row, byClick) {
    // On a narrow screen, opening a trial would hide the list that is being walked.
    if (byClick || this.detail.offsetParent) this.open(row);
    else this.select(row);
  }

  /**
   * Back leads from any trial to the list, however many were opened since.
   * @param {Row} row
   * @param {number} [attempt]
   */
  open(row, attempt) {
    (route().case ? amendRoute : pushRoute)({ ...placeOf(row), attempt });
    this.list.select(row);
    this.select(row);
  }

  close() {
    amendRoute(NO_TRIAL);
    this.select(selected);
    this.list.select(selected);
    this.list.node.focus();
  }

  /** @param {Row | undefined} row */
  async select(row) {
    const focused = document.activeElement;
    selected = row;
    this.node.classList.toggle("opened", Boolean(route().case));
    // The list answers first, so that typing and walking never wait for a trial to be drawn.
    const [stored] = await Promise.all([row?.at && loadTrial(row.at), afterPaint()]);
    if (row !== selected) return;
    this.show(row, stored);
    // What had the focus may have been hidden or drawn anew.
    if (focused && focused !== document.body && !focused.checkVisibility()) this.detail.focus({ preventScroll: true });
  }

  /**
   * @param {Row | undefined} row
   * @param {Awaited<ReturnType<typeof loadTrial>> | undefined} stored
   */
  show(row, stored) {
    const open = this.open.bind(this);
    this.trial = row && stored && trialDetail(row, stored, open);
    /** @type {Child} */
    let content = emptyState({ icon: "search", title: t("No trial matches.") });
    if (this.trial) content = this.trial.content;
    else if (row)
      content = [
        trialHead(row, open),
        emptyState({ icon: "clock", title: t("This case was planned, but did not run.") }),
      ];
    const back = h(
      "div.back",
      button(t("Trials"), () => this.close(), { kind: "ghost", icon: "left" }),
    );
    const lost = route().case && !routedRow() && callout("unknown", t("This run has no case {0}.", route().case));
    fill(this.detail, h("div.stack", back, lost, content));
    this.detail.scrollTop = 0;
    this.trial?.reveal();
    // A finding's story marks the step itself.
    if (this.trial?.isFinding && !route().step) this.detail.scrollTop = 0;
  }

  focusSearch() {
    if (!this.search.checkVisibility()) this.close();
    this.search.querySelector("input")?.focus();
    this.search.querySelector("input")?.select();
  }

  /**
   * What a key does, if anything.
   * @param {string} key
   * @param {Element} target
   * @returns {(() => void) | undefined}
   */
  actionFor(key, target) {
    if (this.search.contains(target))
      return key === "Enter" || key === "ArrowDown" ? () => this.list.node.focus() : undefined;
    if (target.matches("select")) return undefined;
    if (key === "Enter" && target === this.list.node && selected) {
      const row = selected;
      return () => {
        this.open(row);
        this.detail.focus();
      };
    }
    /** @type {Record<string, () => void>} */
    const actions = {
      j: () => this.list.move(1),
      k: () => this.list.move(-1),
      ArrowRight: () => this.trial?.move(1),
      ArrowLeft: () => this.trial?.move(-1),
      "/": () => this.focusSearch(),
      Escape: () => this.close(),
    };
    return actions[key];
  }
}

/** @param {Row} row */
function drawRow(row) {
  const { id, rows, description } = row.info;
  const passes = rows.filter(({ status }) => status === "pass").length;
  const which = isPerCase() ? t("{0} of {1} passed", passes, rows.length) : `#${row.number}`;
  const kind = row.failure && !run.findings && h(`span.toned.${row.status}`, term(row.failure.kind), " · ");
  return rowContent({
    status: statusOf(row),
    title: [h("b", id), rows.length > 1 && h("span.note", ` ${which}`)],
    aside: row.seconds ? duration(row.seconds) : "",
    detail: [kind, row.at ? row.happened || description || row.asked : t("not run")],
  });
}
