// Shows arguments and results exactly: every digit, and every character that would be invisible.

import { isStructure, membersOf, tokensOf } from "./json.js";
import { language, number, t } from "./language.js";
import { cached, h } from "./view.js";

// Controls, direction marks, odd spaces, fillers and unassigned characters.
const HIDDEN = /((?![ \n\t])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800])/u;

export function reveal(text) {
  return text.split(HIDDEN).map((part, index) => {
    if (index % 2 === 0) return part;
    const code = part.codePointAt(0).toString(16).toUpperCase().padStart(4, "0");
    return h("mark.unseen", { title: t("An invisible character") }, `U+${code}`);
  });
}

const asPattern = (text) => text.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&");

/** Like `reveal`, and it also marks these values, in either case. Of a long one, its start. */
export function marking(values) {
  const starts = values.filter(Boolean).map((value) => value.slice(0, 500));
  if (!starts.length) return reveal;
  const longestFirst = starts.sort((one, other) => other.length - one.length);
  const pattern = new RegExp(`(${longestFirst.map(asPattern).join("|")})`, "i");
  return (text) =>
    text.split(pattern).map((part, at) => (at % 2 ? h("mark.doubted", reveal(part)) : reveal(part)));
}

const LONG = 4000; // characters
const PIECE = new RegExp(`[^]{1,${LONG}}(?:\\s|$)|[^]{1,${LONG}}`, "gu");
const MOST_TOKENS = 20_000; // Past this, a node for each token is too slow.

/** Laying out a megabyte as one paragraph freezes the page. Only the pieces in view are laid out. */
export function inPieces(text, show = String) {
  if (text.length <= LONG) return show(text);
  return cached([text], () => text.match(PIECE).map((piece) => h("span.piece", show(piece))));
}

/** Valid JSON text, indented and coloured. `show` is `reveal` for arguments. */
function indented(text, show) {
  const tokens = tokensOf(text);
  if (tokens.length > MOST_TOKENS) return inPieces(text, show);
  const opens = (token) => token === "{" || token === "[";
  const closes = (token) => token === "}" || token === "]";
  let depth = 0;
  const line = (change) => `\n${"  ".repeat((depth += change))}`;
  return tokens.map((token, at) => {
    if (opens(token)) return closes(tokens[at + 1]) ? token : token + line(1);
    if (closes(token)) return opens(tokens[at - 1]) ? token : line(-1) + token;
    if (token === ",") return token + line(0);
    if (token === ":") return ": ";
    const kind = tokens[at + 1] === ":" ? "key" : token.startsWith('"') ? "string" : "literal";
    const readable = kind === "literal" ? token : JSON.stringify(JSON.parse(token)); // 北, not \u5317
    return h(`bdi.${kind}`, { dir: "ltr" }, inPieces(readable, show));
  });
}

export const verbatim = (text, show = String) =>
  h("pre.code", { tabindex: 0 }, inPieces(text, show));

export const block = (text, show = String) =>
  cached([text], () =>
    isStructure(text) ? h("pre.code", { tabindex: 0 }, indented(text, show)) : verbatim(text, show),
  );

/** One row for each argument. Text is unescaped, so that a letter reads like a letter. */
export const argumentTable = (text, marked = []) =>
  cached([text, language(), marked.join("\n")], () => buildTable(text, marking(marked)));

function buildTable(text, show) {
  const rows = membersOf(text).map(([name, value]) => {
    const shown = value.startsWith('"')
      ? h("span.string", inPieces(`"${JSON.parse(value)}"`, show))
      : indented(value, show);
    const count = number(value.length.toPrecision(2));
    const scrolling = value.length > LONG && [
      h("pre.code", { tabindex: 0 }, shown),
      h("p.muted", t("About {count} characters. Scroll for all.", { count })),
    ];
    return h("div", h("dt", reveal(name)), h("dd", scrolling || shown));
  });
  return rows.length ? h("dl.arguments", rows) : h("p.muted", t("No arguments."));
}

export const argumentLine = (text) =>
  cached([text], () => {
    const line = membersOf(text).map(([name, value]) => `${name}: ${value}`);
    return h("span.argument-line", reveal(line.join(", ").slice(0, 200)));
  });
