// The run's data. The index is read at once, and a block of trials only when one of them is opened.

import { parseJson, unpool } from "../base/values.js";

/** Filled by `loadRun`. */
export const run = /** @type {ReportRun} */ ({});

/** @type {Map<string, ReportCase[]>} */
let casesById = new Map();
/** @type {{position: number, lines: Promise<string[]>} | undefined} */
let lastBlock;
/** @type {Promise<void> | undefined} */
let searchLoaded;

/** @param {string} id An element is whole once the browser has read past it, which may be long before the file's end. */
async function whenWhole(id) {
  while (!document.getElementById(id)?.nextSibling && document.readyState === "loading") {
    await new Promise((resolve) => setTimeout(resolve));
  }
}

/** @param {string} text */
function fromBase64(text) {
  if (Uint8Array.fromBase64) return Uint8Array.fromBase64(text);
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < binary.length; at++) bytes[at] = binary.charCodeAt(at);
  return bytes;
}

/** @param {string} id */
async function inflate(id) {
  await whenWhole(id);
  const template = /** @type {HTMLTemplateElement} */ (document.getElementById(id));
  // Not through a `Response`, whose every task would wait its turn while the rest of the file is being read.
  const { readable, writable } = new DecompressionStream("deflate");
  const [writer, reader, decoder] = [writable.getWriter(), readable.getReader(), new TextDecoder()];
  writer.write(fromBase64(template.content.textContent));
  writer.close();
  let text = "";
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    text += decoder.decode(piece.value, { stream: true });
  }
  return text;
}

/** @param {Failure} failure */
function subjectOf({ stage, tool, agent }) {
  if (stage === "test") return "test:";
  return tool ? `tool:${tool}` : `agent:${agent}`;
}

export async function loadRun() {
  Object.assign(run, JSON.parse(await inflate("index")));
  for (const info of run.cases) info.rows = [];
  for (const row of run.rows) {
    row.info = run.cases[row.case];
    row.info.rows.push(row);
    row.subject = row.failure && subjectOf(row.failure);
  }
  casesById = Map.groupBy(run.cases, (info) => info.id);
}

/** Gives each row its `words`. */
export function loadSearch() {
  searchLoaded ??= inflate("texts").then((text) => {
    const lines = text.split("\n");
    for (const [at, row] of run.rows.entries()) row.words = lines[at];
  });
  return searchLoaded;
}

/** @param {string} id */
export const casesNamed = (id) => casesById.get(id) ?? [];

/**
 * Without a suite, it is the first case that has the id.
 * @param {string} id
 * @param {string} [suite]
 */
export const findCase = (id, suite) => casesNamed(id).find((info) => !suite || info.suite === suite);

/**
 * The trial that shows best why a case has its status.
 * @param {ReportCase} info
 */
export const typicalRow = (info) => info.rows.find((row) => row.status === info.status) ?? info.rows[0];

/**
 * @param {number[]} at
 * @returns {Promise<{attempts: Attempt[], again: string}>}
 */
export async function loadTrial([position, line]) {
  if (lastBlock?.position !== position) {
    lastBlock = { position, lines: inflate(`block-${position}`).then((text) => text.split("\n")) };
  }
  const trial = parseJson((await lastBlock.lines)[line]);
  for (const attempt of trial.attempts) unpool(attempt.trace);
  return trial;
}
