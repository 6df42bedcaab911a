// What the server last said of suites and runs, and starting one.

import { latest, post } from "../server.js";

/** @type {(suite: string, id: string) => string} */
export const keyOf = (suite, id) => `${suite}\n${id}`;

/** @type {WeakMap<CaseStatus[], Map<string, CaseStatus>>} */
const indexes = new WeakMap();

/** @param {string} key */
export function resultOf(key) {
  /** @type {CaseStatus[] | null} */
  const all = latest("statuses");
  if (!all) return undefined;
  if (!indexes.has(all)) indexes.set(all, new Map(all.map((each) => [keyOf(each.suite, each.id), each])));
  return indexes.get(all)?.get(key);
}

/** @returns {RunState | null} */
export const currentRun = () => latest("run");

export const isBusy = () => ["starting", "running", "stopping"].includes(currentRun()?.state ?? "");

/** @param {string} key */
export const isRunning = (key) => Boolean(currentRun()?.running.some(([suite, id]) => keyOf(suite, id) === key));

/** @param {string} key */
export const statusOf = (key) => (isRunning(key) ? "running" : (resultOf(key)?.status ?? "idle"));

/** @param {Entry} entry */
export const hasFailed = (entry) => (resultOf(entry.key)?.status ?? "pass") !== "pass";

/** @type {(suite: ListedSuite) => Entry[]} */
export const entriesOf = (suite) => suite.cases.map((each) => ({ suite, case: each, key: keyOf(suite.name, each.id) }));

export const runAll = () => post("run/start");

export const stopRun = () => post("run/stop");

/** @param {Entry[]} entries */
export const runCases = (entries) =>
  post("run/start", { cases: entries.map((each) => [each.suite.file, each.case?.id]) });

/** @param {Entry} entry */
export const runEntry = (entry) => (entry.case ? runCases([entry]) : post("run/start", { files: [entry.suite.file] }));
