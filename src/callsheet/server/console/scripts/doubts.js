// The values that the guard holds a call for, each with the passage where it first appeared.
// A stranger may have written that passage, so it is only ever shown as text.

import { inPieces, marking, reveal } from "./exact.js";
import { number, t } from "./language.js";
import { h } from "./view.js";

const MOST = 20;

export const doubtedValues = (call) => call.doubts.slice(0, MOST).map(({ value }) => value);

/** A `why` with one sentence in the place of those that `doubtRows` shows better. */
export function withoutDoubts(why, held) {
  const [, own] = Object.entries(held.waits).find(([key]) => key.startsWith("guard:")) ?? [];
  const sentence = t("A stranger's text may have chosen what is marked.");
  return held.doubts.length ? why.replace(own, sentence) : why;
}

/** Rows for a card's list of grounds. */
export function doubtRows({ doubts }) {
  const more = doubts.length - MOST;
  const rows = doubts.slice(0, MOST).map((doubt) => [
    h("dt", t("Not vouched for")),
    h(
      "dd.doubt",
      h("p", h("mark.doubted", inPieces(doubt.value, reveal))),
      h("p.muted", originOf(doubt)),
      doubt.passage && h("blockquote", passageOf(doubt)),
    ),
  ]);
  return [rows, more > 0 && [h("dt"), h("dd", t("And {count} more.", { count: number(more) }))]];
}

function originOf({ tool, passage }) {
  if (tool) return reveal(t("It first appeared in the result of {tool}:", { tool }));
  if (passage) return t("It first appeared in a message, within other text or a file:");
  return t("Nothing that the conversation still holds has it in this spelling.");
}

const passageOf = ({ value, passage }) =>
  marking([value, value.trim().replace(/^https?:\/\//i, "")])(passage);
