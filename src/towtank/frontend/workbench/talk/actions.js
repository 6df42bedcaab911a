// Starting a talk or a fork, and going to it.

import { navigate } from "../../base/route.js";
import { post } from "../server.js";

/** @param {{suite: string, model: string, origin?: ForkOrigin | null, unheld?: boolean}} setting */
export async function startTalk(setting) {
  const { talk } = await post("talk/start", setting);
  navigate({ view: "talk", id: talk });
}

/**
 * Without a step, the whole talk is replayed and goes on. Leave to run unseen tools is never passed on.
 * @param {Talk} talk
 * @param {number} [step]
 */
export const forkTalk = ({ id, suite, model }, step) => startTalk({ suite, model, origin: { talk: id, step } });
