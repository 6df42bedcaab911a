// Building the page. Every string goes in as a text node or an attribute, so nothing in a run is ever parsed as markup.

const ACTIVE = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ufffe\uffff\p{Cs}]/gu;
const SVG_TAGS = new Set(["svg", "polyline", "circle", "line", "title"]);
const LONGEST_SHOWN = 4000;

// Spells out control characters and overrides of the writing direction, as the terminal report does.
function inert(text) {
  return String(text).replaceAll("\r\n", "\n").replace(ACTIVE, (character) => {
    const code = character.charCodeAt(0).toString(16);
    return code.length > 2 ? `\\u${code}` : `\\x${code.padStart(2, "0")}`;
  });
}

// h("a.chip", {href}, ...children). The attributes may be left out. Null, false and "" children are skipped.
function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  node.classList.add(...classes.filter(Boolean));
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(node.style, value);
    else if (name.startsWith("on")) node[name] = value;
    else if (value != null) node.setAttribute(name, inert(value));
  }
  return fill(node, children);
}

function fill(node, ...children) {
  node.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (child != null && child !== false && child !== "") node.append(child instanceof Node ? child : inert(child));
  }
  return node;
}

const asText = (value, indent) => (typeof value === "string" ? value : (JSON.stringify(value, null, indent) ?? ""));
const clip = (text, most) => (text.length > most ? `${[...text.slice(0, most + 1)].slice(0, -1).join("")}…` : text);
const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);
const largest = (items, of) => items.reduce((most, item) => Math.max(most, of(item)), 0);
const share = (part) => `${100 * part}%`;

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

// Text or JSON. A long value shows its beginning until the rest is asked for.
function block(value, selector = "pre") {
  const text = asText(value, 2);
  const node = h(selector, clip(text, LONGEST_SHOWN));
  if (text.length > LONGEST_SHOWN) {
    node.append(h("button.more", { onclick: () => fill(node, text) }, t("Show all {0}", count(text.length, "character"))));
  }
  return node;
}

// The content is built when it is first opened.
function fold(title, content, open = false) {
  const node = h("details", { open: open ? "" : null }, h("summary", title));
  const build = () => node.children.length === 1 && node.append(h("div", content()));
  if (open) build();
  node.ontoggle = build;
  return node;
}

// The first `most` items, and a button for the rest.
function some(items, most, draw) {
  const node = h("div", draw(items.slice(0, most)));
  if (items.length > most) {
    node.append(h("button.more", { onclick: () => fill(node, draw(items)) }, t("Show all {0}", number(items.length))));
  }
  return node;
}

function table(heads, rows, most = 12) {
  const cell = (content, column) => (column ? h("td", content) : h("th", { scope: "row" }, content));
  return some(rows, most, (shown) =>
    h("div.scroll", h("table",
      h("thead", h("tr", heads.map((head) => h("th", { scope: "col" }, head)))),
      h("tbody", shown.map((row) => h("tr", row.map(cell)))))));
}

function card(name, title, note, ...content) {
  return h(`section.card.${name}`, h("header", h("h2", title), note && h("span.note", note)), content);
}

const MARKS = { pass: "✓", fail: "✕", error: "!", unknown: "?" };
const mark = (status) => h(`span.mark.${status}`, { role: "img", "aria-label": t(status), title: t(status) }, MARKS[status]);
const meter = (part, kind = "") => h(`span.meter.${kind}`, h("i", { style: { width: share(part) } }));
const figure = (label, value, note) => h("div.figure", h("span.note", label), h("strong", value), h("span.note", note));
const facts = (pairs) => h("dl", pairs.filter(([, value]) => value).map(([name, value]) => [h("dt", name), h("dd", value)]));
