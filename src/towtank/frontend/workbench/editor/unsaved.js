// Work that is not saved yet, by the address of its page. The server has a copy, so that it outlives the tab.

import { get, post } from "../server.js";

/** @type {Record<string, Json> | undefined} */
let kept;
/** @type {Promise<unknown>} */
let sending = Promise.resolve();

export async function loadUnsaved() {
  kept ??= await get("cases/unsaved");
}

/** @param {string} address */
export const unsavedAt = (address) => kept?.[address];

export const unsavedAddresses = () => Object.keys(kept ?? {});

/**
 * @param {string} address
 * @param {Json} state Null forgets it.
 */
export function keep(address, state) {
  if (state) kept = { ...kept, [address]: state };
  else delete kept?.[address];
  // One after another, so that the newest wins. The shell says so if the server has gone.
  sending = sending.then(() => post("cases/keep", { address, state })).catch(() => {});
  dispatchEvent(new Event("unsaved"));
}
