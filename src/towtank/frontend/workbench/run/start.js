// The way in, where there is no suite yet.

import { fill, h } from "../../base/dom.js";
import { t } from "../../base/words.js";
import { button } from "../../controls/buttons.js";
import { checkbox, field, textInput } from "../../controls/fields.js";
import { icon } from "../../controls/icons.js";
import { progress } from "../../controls/marks.js";
import { dialog } from "../../controls/overlays.js";
import { problemView } from "../problem.js";
import { get, post, Refusal } from "../server.js";

const own = { agent: "", factory: false };

export function startPane() {
  return h(
    "main.page.start",
    h(
      "header",
      h("h1", t("Test your first agent")),
      h("p", t("This folder has no suite yet. Neither way needs an API key.")),
    ),
    h("div.sides", demoCard(), ownCard()),
  );
}

function demoCard() {
  const tour = [
    t("Run the cases, and open the one that fails."),
    t("Talk to the assistant, and save the talk as a case."),
    t("Search the till for a bug that no case covers."),
  ];
  const outcome = h("div");
  const start = button(t("Start with the demo"), () => attempt(start, outcome, () => post("start/demo")), {
    kind: "primary",
  });
  return h(
    "section.card.stack",
    h("span.emblem.accent", icon("play")),
    h("h2", t("Try the demo")),
    h(
      "p",
      t(
        "A shop's assistant and its till, each with a bug for you to find. Their code and their suites are copied into this folder.",
      ),
    ),
    h(
      "ol",
      tour.map((line) => h("li", line)),
    ),
    h("span.spacer"),
    outcome,
    start,
  );
}

function ownCard() {
  const [outcome, guesses] = [h("div"), h("div.line")];
  const input = textInput(own.agent, (agent) => Object.assign(own, { agent }), {
    placeholder: "shop:agent",
    class: "code",
  });
  const write = async () => {
    const said = await post("start/agent", own);
    dialog({
      title: t("Your first suite is ready"),
      content: said.map((/** @type {Said} */ line) => h("p.text", line)),
    });
  };
  const start = button(t("Write a first suite"), () =>
    own.agent.trim() ? attempt(start, outcome, write) : input.focus(),
  );
  input.addEventListener("keydown", (event) => event.key === "Enter" && !event.isComposing && start.click());
  const guess = (/** @type {string} */ agent) => {
    const choose = () => {
      input.value = agent;
      own.agent = agent;
    };
    return button(h("code", agent), choose, { small: true });
  };
  get("start/agents").then((found) => fill(guesses, found.map(guess)));
  return h(
    "section.card.stack",
    h("span.emblem.accent", icon("bot")),
    h("h2", t("Use your own agent")),
    h("p", t("towtank imports it unedited, finds its tools, and writes cases in which none of them runs.")),
    field(t("Where the agent is"), input, { hint: t("A Python module and a name in it, or the URL of a service.") }),
    guesses,
    checkbox(t("It is a function or class that makes the agent"), own.factory, (factory) =>
      Object.assign(own, { factory }),
    ),
    outcome,
    start,
  );
}

/**
 * @param {HTMLButtonElement} start
 * @param {HTMLElement} outcome
 * @param {() => Promise<unknown>} work
 */
async function attempt(start, outcome, work) {
  start.disabled = true;
  fill(outcome, progress(null));
  try {
    await work();
    fill(outcome);
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    fill(outcome, problemView(error.problem));
  } finally {
    start.disabled = false;
  }
}
