// The filters and the list of trials. Only the rows in sight are in the document.

const ROW_HEIGHT = 54;
const FILTERS = {
  status: (row, status) => (status === "flaky" ? row.info.flaky : status === "soft" ? row.soft : row.status === status),
  tag: (row, tag) => row.info.tags.includes(tag),
  variant: (row, variant) => row.info.variant === variant,
  in: (row, suite) => row.info.suite === suite,
  tool: (row, tool) => row.tools?.includes(tool),
  check: (row, check) => row.checks?.includes(check),
  misrouted: (row, pair) => row.misrouted?.includes(pair),
  subject: (row, subject) => row.subject === subject,
  kind: (row, kind) => row.failure?.kind === kind,
  stage: (row, stage) => row.failure?.stage === stage,
};
const ORDERS = {
  "": (a, b) => SEVERITY[a.status] - SEVERITY[b.status] || (a.status === "pass" ? 0 : b.info.weight - a.info.weight),
  written: () => 0,
  slowest: (a, b) => (b.seconds ?? 0) - (a.seconds ?? 0),
  tokens: (a, b) => (b.tokens ?? 0) - (a.tokens ?? 0),
};
const list = {};

function trialsView() {
  list.search = h("input", { type: "search", value: route.q, placeholder: t("Search cases, messages and tools"),
    "aria-label": t("Search"), oninput: () => filter({ q: list.search.value }) });
  list.controls = h("div.controls");
  list.total = h("span.note.line", { role: "status" });
  list.rows = h("div.rows");
  list.window = h("div.window", { role: "listbox", tabindex: 0, "aria-label": t("Trials"), onscroll: drawRows }, list.rows);
  list.detail = h("article.detail", { tabindex: -1 });
  list.view = h("main.split", h("aside", h("div.filters", list.search, list.controls), list.window), list.detail);
  return list.view;
}

function filter(changes) {
  amendRoute({ ...changes, ...(changes && { case: null, suite: null, trial: null, attempt: null, step: null }) });
  const words = searchable(route.q ?? "").split(/\s+/).filter(Boolean);
  const active = Object.entries(FILTERS).filter(([name]) => route[name] && name !== "status");
  const found = run.rows.filter((row) =>
    active.every(([name, accepts]) => accepts(row, route[name])) && words.every((word) => row.words?.includes(word)));
  list.shown = found.filter((row) => !route.status || FILTERS.status(row, route.status));
  list.shown.sort(Object.hasOwn(ORDERS, route.order) ? ORDERS[route.order] : ORDERS[""]);
  drawControls(found);
  const isFiltered = active.length || words.length || route.status;
  fill(list.total, t("{0} of {1}", number(list.shown.length), count(run.rows.length, "trial")),
    isFiltered ? filterLink({}, t("Clear filters")) : null);
  list.rows.style.height = `${list.shown.length * ROW_HEIGHT}px`;
  const row = routedRow() ?? list.shown[0];
  list.window.scrollTop = list.shown.indexOf(row) * ROW_HEIGHT - list.window.clientHeight / 2;
  select(row);
}

function drawControls(found) {
  const focused = list.controls.contains(document.activeElement) && document.activeElement.name;
  const statuses = [...Object.keys(SEVERITY), "flaky", "soft"].map((status) => {
    const [n, isOn] = [sum(found, (row) => +!!FILTERS.status(row, status)), route.status === status];
    const onclick = () => filter({ status: isOn ? null : status });
    return (n > 0 || isOn) && h(`button.pill.${status}`, { name: status, "aria-pressed": isOn, onclick }, t(status), h("b", number(n)));
  });
  const menu = (name, label, options) =>
    h(`select.${route[name] ? "on" : ""}`, { name, "aria-label": name === "order" ? t("Order") : label, onchange: (event) =>
      filter({ [name]: options[event.target.selectedIndex - 1]?.[0] }) },
      [["", label], ...options].map(([value, text]) => h("option", { value, selected: route[name] === value ? "" : null }, text)));
  list.values ??= {};
  const facet = (name, label, valuesOf, show = String) => {
    const values = (list.values[name] ??= [...new Set(run.rows.flatMap((row) => valuesOf(row) || []))].sort());
    return (values.length > (name === "in" ? 1 : 0)) && menu(name, label, values.map((value) => [value, show(value)]));
  };
  fill(list.controls, h("div.pills", statuses), h("div.menus",
    facet("in", t("Suite"), (row) => row.info.suite),
    facet("tag", t("Tag"), (row) => row.info.tags),
    facet("variant", t("Variant"), (row) => row.info.variant),
    facet("tool", t("Tool called"), (row) => row.tools),
    facet("check", t("Failed check"), (row) => row.checks),
    facet("stage", t("Stage"), (row) => row.failure?.stage, term),
    facet("kind", t("Kind"), (row) => row.failure?.kind, term),
    facet("subject", t("At fault"), (row) => row.subject, subjectName),
    facet("misrouted", t("Misrouted"), (row) => row.misrouted)),
    h("div.total", list.total,
      menu("order", t("Worst first"), [["written", t("As written")], ["slowest", t("Slowest")], ["tokens", t("Most tokens")]])));
  if (focused) list.controls.querySelector(`[name=${focused}]`)?.focus();
}

function drawRows() {
  const first = Math.max(0, Math.floor(list.window.scrollTop / ROW_HEIGHT) - 4);
  const rows = list.shown.slice(first, first + Math.ceil(innerHeight / ROW_HEIGHT) + 8);
  fill(list.rows, rows.map((row, offset) => {
    const at = first + offset;
    const attributes = { id: `row-${at}`, role: "option", "aria-selected": row === list.row, "aria-posinset": at + 1,
      "aria-setsize": list.shown.length, style: { top: `${at * ROW_HEIGHT}px` }, onclick: () => openTrial(row) };
    return h("div.row", attributes, mark(row.status),
      h("span.name", h("b", row.info.id), row.info.rows.length > 1 && h("span.note", ` #${row.number}`)),
      h("span.note", row.seconds ? duration(row.seconds) : ""),
      h("span.note.why", row.failure && h(`span.toned.${row.status}`, term(row.failure.kind), " · "),
        row.at ? row.reason || row.info.description || row.asked : t("not run")));
  }));
}

function select(row) {
  list.row = row;
  list.view.classList.toggle("opened", !!route.case);
  const at = list.shown.indexOf(row);
  const { scrollTop, clientHeight } = list.window;
  if (at >= 0) list.window.scrollTop = Math.min(at * ROW_HEIGHT, Math.max(scrollTop, (at + 1) * ROW_HEIGHT - clientHeight));
  list.window.setAttribute("aria-activedescendant", at >= 0 ? `row-${at}` : "");
  drawRows();
  showTrial(row);
}

function openTrial(row) {
  amendRoute(placeOf(row));
  select(row);
}

function closeTrial() {
  amendRoute({ case: null, suite: null, trial: null, attempt: null, step: null });
  select(list.row);
  list.window.focus();
}

function moveInList(by) {
  const row = list.shown[Math.max(0, Math.min(list.shown.length - 1, list.shown.indexOf(list.row) + by))];
  // On a narrow screen, opening a trial would hide the list that is being walked.
  if (row) (list.detail.offsetParent ? openTrial : select)(row);
}
