// Talking to `towtank ui`: requests, and the topics that it pushes.

import { parseJson } from "../base/values.js";
import { say, t } from "../base/words.js";

const TOKEN = new URLSearchParams(location.search).get("token") ?? "";
const RETRY_MS = 1000;

/** @type {Map<string, Json>} */
const values = new Map();
/** @type {Map<string, Set<(value: Json) => void>>} */
const watchers = new Map();

/** The server's reason for not doing something. */
export class Refusal extends Error {
  /** @param {Problem} problem */
  constructor(problem) {
    super(say(problem.text));
    this.problem = problem;
  }
}

/**
 * @param {string} path
 * @param {Record<string, unknown>} [query]
 */
export function urlOf(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value !== undefined && value !== null);
  const search = new URLSearchParams([...given.map(([name, value]) => [name, String(value)]), ["token", TOKEN]]);
  return `/api/${path}?${search}`;
}

/**
 * @param {string} path
 * @param {Record<string, unknown>} [query]
 */
export function get(path, query) {
  return ask(urlOf(path, query), {});
}

/**
 * @param {string} path
 * @param {Json} [body]
 */
export function post(path, body = {}) {
  return ask(urlOf(path), { method: "POST", body: JSON.stringify(body) });
}

/**
 * @param {string} url
 * @param {RequestInit} request
 * @returns {Promise<Json>}
 */
async function ask(url, request) {
  const response = await fetch(url, request).catch(() => null);
  if (response?.ok) return parseJson(await response.text());
  if (response?.headers.get("Content-Type")?.startsWith("application/json")) {
    throw new Refusal((await response.json()).error);
  }
  throw new Refusal({ code: "no_answer", text: t("The workbench's server does not answer."), file: "", line: 0 });
}

/** @param {string} topic */
export function latest(topic) {
  return values.get(topic) ?? null;
}

/**
 * Calls back with each new value, and at once if there is one. Returns what ends that.
 * @param {string} topic
 * @param {(value: Json) => void} onValue
 */
export function watch(topic, onValue) {
  const group = watchers.get(topic) ?? new Set();
  watchers.set(topic, group.add(onValue));
  if (latest(topic) !== null) onValue(latest(topic));
  return () => group.delete(onValue);
}

/**
 * Resolves once the first values are here. It connects again whenever the line drops.
 * @param {(isConnected: boolean) => void} onState
 * @returns {Promise<void>}
 */
export function connect(onState) {
  return new Promise((ready) => {
    const open = () => {
      const socket = new WebSocket(`ws://${location.host}${urlOf("stream")}`);
      socket.onopen = () => onState(true);
      socket.onmessage = (event) => {
        take(parseJson(event.data));
        ready();
      };
      socket.onclose = () => {
        onState(false);
        setTimeout(open, RETRY_MS);
      };
    };
    open();
  });
}

/** @param {Record<string, Json>} changed */
function take(changed) {
  // All are noted first, so that a watcher of one topic sees the others as they are now.
  for (const [topic, value] of Object.entries(changed)) values.set(topic, value);
  for (const [topic, value] of Object.entries(changed)) {
    for (const onValue of [...(watchers.get(topic) ?? [])]) onValue(value);
  }
}
