// The run's data. The index is read at once, and a block of trials only when one of them is opened.

const SEVERITY = { fail: 0, error: 1, unknown: 2, pass: 3 };
let run;
let lastBlock = {};

const parsed = new Promise((done) => addEventListener("DOMContentLoaded", done));

function fromBase64(text) {
  if (Uint8Array.fromBase64) return Uint8Array.fromBase64(text);
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < binary.length; at++) bytes[at] = binary.charCodeAt(at);
  return bytes;
}

async function inflate(id) {
  // An element is whole once the browser has read past it.
  if (!document.getElementById(id)?.nextSibling) await parsed;
  const bytes = fromBase64(document.getElementById(id).textContent);
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"))).text();
}

const searchable = (text) => text.normalize("NFKC").toLowerCase();

async function loadRun() {
  run = JSON.parse(await inflate("index"));
  for (const info of run.cases) info.rows = [];
  for (const row of run.rows) {
    row.info = run.cases[row.case];
    row.info.rows.push(row);
    const { stage, tool, agent } = row.failure ?? {};
    if (stage) row.subject = stage === "test" ? "test:" : tool ? `tool:${tool}` : `agent:${agent}`;
  }
  run.weight = sum(run.cases, (info) => info.weight);
  run.byId = groupBy(run.cases, (info) => info.id);
}

async function loadSearch() {
  const texts = JSON.parse(await inflate("texts"));
  run.rows.forEach((row, at) => {
    const { id, description, tags, suite } = row.info;
    row.words = searchable([id, description, tags, suite, row.reason, texts[at], row.tools, row.users].join("\n"));
  });
}

function findCase(id, suite) {
  const named = run.byId.get(id) ?? [];
  return named.find((info) => info.suite === suite) ?? named[0];
}

// An order number beyond 2^53 would otherwise be shown as another number.
function keepDigits(_, value, context) {
  const isRounded = Number.isInteger(value) && !Number.isSafeInteger(value);
  return isRounded && JSON.rawJSON ? JSON.rawJSON(context.source) : value;
}

async function loadTrial(row) {
  const [position, line] = row.at;
  if (lastBlock.position !== position) {
    lastBlock = { position, lines: inflate(`block-${position}`).then((text) => text.split("\n")) };
  }
  const trial = JSON.parse((await lastBlock.lines)[line], keepDigits);
  for (const attempt of trial.attempts) unpool(attempt.trace);
  return trial;
}

// The inverse of `runs.pool.pack`.
function unpool({ steps, pool }) {
  const lists = [];
  for (const step of steps) {
    for (const [side, key] of step.pooled ?? []) {
      const expand = (piece) => (Array.isArray(piece) ? lists[piece[0]].slice(piece[1], piece[2]) : [pool[piece]]);
      step[side][key] = step[side][key].flatMap(expand);
      lists.push(step[side][key]);
    }
  }
}
