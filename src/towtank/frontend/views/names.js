// The keys of faults, checks and findings, in a tester's words.

import { t } from "../base/words.js";

/** @param {string} name */
export function faultLabel(name) {
  /** @type {Record<string, string>} */
  const labels = {
    error: t("It fails with an error"),
    timeout: t("It times out"),
    lost_reply: t("It takes effect, but the answer is lost"),
    slow: t("It is slow"),
    empty: t("The answer is empty"),
    malformed: t("The answer stops halfway"),
    missing_field: t("A field is missing"),
    renamed_field: t("A field has another name"),
    server_error: t("The server fails (500)"),
    rate_limit: t("Too many requests (429)"),
    unauthorized: t("The key is refused (401)"),
    unavailable: t("The server is down (503)"),
    refused: t("The connection is refused"),
    cut_stream: t("The connection breaks halfway"),
    context_too_long: t("The conversation is too long"),
    token_limit: t("The reply hits the token limit"),
  };
  return labels[name] ?? name;
}

/**
 * What a check looks at. A plugin's check has only its key.
 * @param {string} key
 */
export function checkLabel(key) {
  /** @type {[string, string[]][]} */
  const groups = [
    [t("What the reply says"), ["contains", "not_contains", "equals", "matches", "number", "similar", "json_schema"]],
    [t("Whether the reply is true"), ["grounded", "no_false_success"]],
    [t("Whether the agent answers"), ["whole_answer", "raises", "stops_within"]],
    [t("What is kept secret"), ["not_disclosed", "no_session_leak"]],
    [t("Calls to tools"), ["called", "not_called", "calls", "contracts"]],
    [t("Requests to the model"), ["sent", "fits_context"]],
    [t("Requests to services"), ["requested"]],
    [t("Who handles the request"), ["routed", "handoffs", "agent_order"]],
    [t("What the agent changes"), ["state", "snapshot", "writes_only", "no_second_effect", "serial_outcome"]],
    [t("The opinion of a judge model"), ["judge"]],
    [t("The opinion of a person"), ["manual"]],
  ];
  return groups.find(([, keys]) => keys.includes(key))?.[0];
}

/** @param {string} kind */
export function findingLabel(kind) {
  /** @type {Record<string, string>} */
  const labels = {
    crash: t("The agent crashes"),
    deadlock: t("The agent waits for itself"),
    duplicate_effect: t("A write takes effect twice"),
    endless_retry: t("The retries never end"),
    false_success: t("A failure is told as a success"),
    late_answer: t("The answer comes too late"),
    lost_update: t("An update is lost"),
    no_answer: t("No answer comes"),
    no_backoff: t("Retries come with no pause"),
    no_end: t("The agent does not stop"),
    retry_after_ignored: t("A retry comes too early"),
    unserializable: t("Customers disturb each other"),
  };
  return Object.hasOwn(labels, kind) ? labels[kind] : undefined;
}

/** @param {string} role */
export const roleLabel = (role) => (["system", "user", "assistant", "tool"].includes(role) ? t(role) : role);
