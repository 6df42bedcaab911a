// The frame of the page, its settings and its keys.

function remembered(name, value) {
  try {
    return value ? localStorage.setItem(`towtank.${name}`, value) : localStorage.getItem(`towtank.${name}`);
  } catch {
    return null; // A file or a sandboxed frame may have no storage.
  }
}

function topBar() {
  const tab = (view, ...label) => h("a", { href: `#${view}`, "aria-current": route.view === view ? "page" : null }, label);
  const switchLanguage = () => {
    language = language === "zh" ? "en" : "zh";
    remembered("language", language);
    draw();
    document.getElementById("language").focus();
  };
  const switchTheme = () => {
    const root = document.documentElement;
    const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    remembered("theme", (root.dataset.theme = isDark ? "light" : "dark"));
  };
  return h("header.top", h("b.brand", "towtank"),
    h("nav", tab("overview", t("Overview")), run.rows.length > 0 && tab("trials", t("Trials"), h("span.chip", number(run.rows.length)))),
    h("span.note.keys", route.view === "trials" &&
      [h("kbd", "/"), t("Search"), h("kbd", "j"), h("kbd", "k"), t("Trials"), h("kbd", "←"), h("kbd", "→"), t("Steps")]),
    h("button", { id: "language", lang: language === "zh" ? "en" : "zh", onclick: switchLanguage }, language === "zh" ? "English" : "中文"),
    h("button", { id: "theme", "aria-label": t("Light or dark"), title: t("Light or dark"), onclick: switchTheme }, h("i.half")));
}

function overviewView() {
  const cards = run.findings
    ? [findingsCard(), probesCard()]
    : [gatesCard(), missesCard(), comparisonCard(), failureCards(), trendCard(), h("div.grid", routingCard(), figureCards())];
  return h("main.page", verdictHead(), cards, provenanceFold());
}

function draw() {
  document.documentElement.lang = language === "zh" ? "zh-CN" : "en";
  fill(document.getElementById("app"), topBar(), route.view === "trials" ? trialsView() : overviewView());
  if (route.view !== "trials") return;
  filter();
  list.window.focus();
}

function onKey(event) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  let action;
  if (route.view !== "trials") {
    if (key === "/") action = () => (location.hash = "#trials", onAddress(), list.search.focus());
  } else if (target === list.search) {
    if (key === "Enter" || key === "ArrowDown") action = () => list.window.focus();
  } else if (!target.matches("select, pre")) {
    const walk = { ArrowDown: 1, ArrowUp: -1, PageDown: 10, PageUp: -10, End: Infinity, Home: -Infinity };
    const by = { j: 1, k: -1, ...(target === list.window && walk) }[key];
    const steps = { ArrowRight: 1, ArrowLeft: -1, ...(target.matches(".step") && { ArrowDown: 1, ArrowUp: -1 }) }[key];
    if (by) action = () => moveInList(by);
    else if (steps) action = () => stepper?.move(steps);
    else if (key === "/") action = () => (closeTrial(), list.search.select());
    else if (key === "Escape") action = closeTrial;
    else if (key === "Enter" && target === list.window && list.row) action = () => (openTrial(list.row), list.detail.focus());
  }
  if (!action) return;
  event.preventDefault();
  action();
}

function onAddress() {
  const before = address(route);
  readRoute();
  if (address(route) === before) return;
  draw();
  scrollTo(0, 0);
}

loadRun().then(async () => {
  language = run.language ?? remembered("language") ?? (navigator.language.startsWith("zh") ? "zh" : "en");
  if (remembered("theme")) document.documentElement.dataset.theme = remembered("theme");
  readRoute();
  if (route.q) await loadSearch();
  draw();
  addEventListener("hashchange", onAddress);
  addEventListener("keydown", onKey);
  addEventListener("resize", () => route.view === "trials" && drawRows());
  if (run.rows[0]?.words) return;
  await parsed;
  await loadSearch();
  if (route.view === "trials" && route.q) filter();
});
