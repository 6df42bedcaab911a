// The lines of a reason. They were laid out for a terminal, where a caret points into the line above.
// Here lines wrap, so what a caret points at is marked instead.

import { h } from "../base/dom.js";
import { clip } from "../base/values.js";
import { some } from "../controls/content.js";

const CARET = /^( *)\^ (.*)$/;
const WIDE =
  /[\u1100-\u115f\u2e80-\u303e\u3041-\ua4cf\uac00-\ud7a3\uf900-\ufaff\ufe30-\ufe6f\uff01-\uff60\uffe0-\uffe6\u{20000}-\u{3fffd}\p{Emoji_Presentation}]/u;
const WITHOUT_WIDTH = /[\p{Mn}\p{Me}\p{Cf}]/u;
const TOKEN = /^(?:"[^"]*"|\w+(?:\.\d+)?|.)/u;

/** @param {string[]} lines */
export function reasonView(lines) {
  /** @type {{text: string, columns: number[], notes: string[]}[]} */
  const groups = [];
  for (const line of lines) {
    const [caret, above] = [CARET.exec(line), groups.at(-1)];
    if (caret && above) {
      above.columns.push(caret[1].length);
      above.notes.push(caret[2]);
    } else {
      groups.push({ text: clip(line, 4000), columns: [], notes: [] });
    }
  }
  return some(groups, 30, (shown) =>
    shown.map(({ text, columns, notes }) => [
      h("div.text.code", marked(text, columns)),
      notes.map((note) => h("div.text.pointed", `↑ ${note}`)),
    ]),
  );
}

/**
 * @param {string} text
 * @param {number[]} columns
 */
function marked(text, columns) {
  /** @type {Child[]} */
  const pieces = [];
  let done = 0;
  for (const start of columns.map((column) => offsetOf(text, column)).sort((a, b) => a - b)) {
    if (start < done) continue;
    const token = TOKEN.exec(text.slice(start))?.[0] ?? "";
    pieces.push(text.slice(done, start), token && h("mark", token));
    done = start + token.length;
  }
  return [pieces, text.slice(done)];
}

/**
 * Where in a text a column of the terminal lies. See `core.sentences.width`.
 * @param {string} text
 * @param {number} column
 */
function offsetOf(text, column) {
  let [offset, cells] = [0, 0];
  for (const character of text) {
    if (cells >= column) break;
    offset += character.length;
    if (!WITHOUT_WIDTH.test(character)) cells += WIDE.test(character) ? 2 : 1;
  }
  return offset;
}
