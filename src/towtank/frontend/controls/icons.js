// Line icons on a grid of 16, in the colour of their text.

import { h } from "../base/dom.js";

/** @type {(x: number, y: number, radius: number) => string} */
const ring = (x, y, radius) =>
  `M${x - radius} ${y}a${radius} ${radius} 0 1 0 ${2 * radius} 0a${radius} ${radius} 0 1 0 ${-2 * radius} 0`;

/** @type {Record<string, string>} */
const PATHS = {
  alert: "M8 2.25 14.25 13.25H1.75ZM8 6.5v3M8 11.4v.1",
  bolt: "M9 1.75 3.25 9H7.5L7 14.25 12.75 7H8.5Z",
  bot: "M4 5h8a1.5 1.5 0 0 1 1.5 1.5V12a1.5 1.5 0 0 1-1.5 1.5H4A1.5 1.5 0 0 1 2.5 12V6.5A1.5 1.5 0 0 1 4 5ZM8 5V2.25M6 8.5V10M10 8.5V10",
  chart: "M2.5 2.5v11h11M5.75 10.5V8M8.75 10.5v-6M11.75 10.5v-4",
  chat: "M3.5 2.75h9A1.5 1.5 0 0 1 14 4.25v5.5a1.5 1.5 0 0 1-1.5 1.5H7.5L4.5 14v-2.75h-1A1.5 1.5 0 0 1 2 9.75v-5.5a1.5 1.5 0 0 1 1.5-1.5Z",
  check: "M3.5 8.5l3 3 6-7",
  clock: `${ring(8, 8, 6)}M8 4.75V8l2.25 1.5`,
  close: "M4 4l8 8M12 4l-8 8",
  code: "M5.25 4.5 1.75 8l3.5 3.5M10.75 4.5l3.5 3.5-3.5 3.5",
  compare: "M2.5 5h10M10 2.5 12.5 5 10 7.5M13.5 11h-10M6 8.5 3.5 11 6 13.5",
  copy: "M6.75 5.75h6a1 1 0 0 1 1 1v6a1 1 0 0 1-1 1h-6a1 1 0 0 1-1-1v-6a1 1 0 0 1 1-1ZM3.25 10.25a1 1 0 0 1-1-1v-6a1 1 0 0 1 1-1h6a1 1 0 0 1 1 1",
  edit: "M2.5 13.5l.6-3L11 2.6l2.4 2.4-7.9 7.9ZM9.5 4.1l2.4 2.4",
  exclaim: "M8 3.5V9M8 12.2v.1",
  external: "M6.5 3.5H3v9.5h9.5V9.5M9.5 2.5h4v4M13.5 2.5l-6 6",
  eye: `M1.5 8S4 3.5 8 3.5 14.5 8 14.5 8 12 12.5 8 12.5 1.5 8 1.5 8Z${ring(8, 8, 1.75)}`,
  file: "M3.5 1.75h5.5l3.5 3.5v9h-9ZM9 1.75v3.5h3.5",
  folder: "M1.75 3h4.5l1.5 2h6.5v8h-12.5Z",
  fork: `${ring(4, 3.5, 1.5)}${ring(12, 3.5, 1.5)}${ring(8, 12.5, 1.5)}M4 5v1a2 2 0 0 0 2 2h4a2 2 0 0 0 2-2V5M8 8v3`,
  globe: `${ring(8, 8, 6)}M2 8h12M8 2c-3 3.5-3 8.5 0 12M8 2c3 3.5 3 8.5 0 12`,
  help: "M5.5 5.75a2.5 2.5 0 1 1 3.6 2.2C8.4 8.3 8 8.8 8 9.5M8 12.4v.1",
  inbox: "M2 9l1.75-6h8.5L14 9v4H2ZM2 9h3.5l1 1.5h3l1-1.5H14",
  info: `${ring(8, 8, 6)}M8 7.5V11M8 5.1v.1`,
  left: "M10 4 6 8l4 4",
  list: "M5.75 4h8M5.75 8h8M5.75 12h8M2.5 4h.1M2.5 8h.1M2.5 12h.1",
  moon: "M13.5 9.5A5.9 5.9 0 0 1 6.5 2.4a5.9 5.9 0 1 0 7 7.1Z",
  play: "M4.5 2.75v10.5L13 8Z",
  plus: "M8 3v10M3 8h10",
  refresh: "M13.5 8a5.5 5.5 0 1 1-1.7-4l1.7 1.5M13.5 2.25V5.5h-3.25",
  right: "M6 4l4 4-4 4",
  route: "M2 8h4l4-4h3.5M6 8l4 4h3.5M11.75 2l2 2-2 2M11.75 10l2 2-2 2",
  save: "M2.5 2.5h8.75l2.25 2.25v8.75h-11ZM5 13.5V9h6v4.5M5 2.5v3h4.5",
  search: `${ring(7, 7, 4.5)}M10.5 10.5l3.25 3.25`,
  send: "M8 13V3M3.75 7.25 8 3l4.25 4.25",
  spark: "M8 1.75C8.5 5.5 10.5 7.5 14.25 8 10.5 8.5 8.5 10.5 8 14.25 7.5 10.5 5.5 8.5 1.75 8 5.5 7.5 7.5 5.5 8 1.75Z",
  stop: "M4 4h8v8H4Z",
  sun: `${ring(8, 8, 2.75)}M8 1.5v1M8 13.5v1M1.5 8h1M13.5 8h1M3.4 3.4l.7.7M11.9 11.9l.7.7M3.4 12.6l.7-.7M11.9 4.1l.7-.7`,
  tank: "M3.5 5h9L11 8H5ZM2 11.5q1.5-1.5 3 0t3 0 3 0 3 0",
  tool: "M13.6 4.6a3.5 3.5 0 0 1-4.6 4.3l-4.3 4.3a1.35 1.35 0 0 1-1.9-1.9L7.1 7a3.5 3.5 0 0 1 4.3-4.6L9.5 4.5l.3 1.7 1.7.3Z",
  trash: "M2.5 4.25h11M6 4.25v-2h4v2M3.75 4.25l.6 9.5h7.3l.6-9.5",
  up: "M4 10l4-4 4 4",
  user: `${ring(8, 5.25, 2.75)}M2.75 13.75a5.4 4.6 0 0 1 10.5 0`,
};

/** @param {string} name */
export function icon(name) {
  return h("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": true }, h("path", { d: PATHS[name] ?? PATHS.info }));
}
