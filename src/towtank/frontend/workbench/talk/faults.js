// The faults, in a tester's words.

import { t } from "../../base/words.js";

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
