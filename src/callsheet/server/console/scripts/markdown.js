// An answer as Markdown. The library only makes tokens, and the nodes are made here:
// HTML stays text, and an image becomes a link, since fetching it could leak the conversation.

import MarkdownIt from "../vendor/markdown-it.js";
import { language, t } from "./language.js";
import { cached, h } from "./view.js";

const CHINESE = /[\p{Script=Han}\u3001-\u30ff\uff01-\uff60]/u; // with its punctuation

const parser = new MarkdownIt({ html: false, linkify: true });
parser.validateLink = (url) => /^(https?:\/\/|mailto:)/i.test(url);
parser.linkify.set({ fuzzyLink: false }); // or shop.py would be a site in Paraguay

// CommonMark expects a space after `**注意：**`, and Chinese has none.
parser.inline.State = class extends parser.inline.State {
  scanDelims(start, canSplitWord) {
    const found = super.scanDelims(start, canSplitWord);
    const [before, after] = [this.src[start - 1] ?? " ", this.src[start + found.length] ?? " "];
    if (!canSplitWord || !CHINESE.test(before + after)) return found;
    return { ...found, can_open: /\S/.test(after), can_close: /\S/.test(before) };
  }
};

// Nor has it a space after an address, as in "请访问https://example.com/help了解更多。". So addresses
// are looked for in a copy of the text that has spaces in place of Chinese.
for (const name of ["test", "match", "matchAtStart"]) {
  const find = parser.linkify[name].bind(parser.linkify);
  const blank = (found) => " ".repeat(found.length);
  parser.linkify[name] = (text) => find(text.replace(new RegExp(CHINESE, "gu"), blank));
}

export const markdown = (text) =>
  cached([text, language()], () => h("div.prose", build(parser.parse(text, {}))));

function build(tokens) {
  const open = [{ children: [] }];
  for (const token of tokens) {
    if (token.hidden) continue;
    if (token.nesting === 1) {
      open.push({ token, children: [] });
    } else {
      const node = token.nesting === -1 ? container(open.pop()) : leaf(token);
      open.at(-1).children.push(node);
    }
  }
  return open[0].children;
}

const link = (href, text) =>
  h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, text);

function container({ token, children }) {
  if (token.tag === "a") return link(token.attrGet("href"), children);
  const textAlign = token.attrGet("style")?.split(":")[1];
  return h(token.tag, { start: token.attrGet("start"), style: { textAlign } }, children);
}

function leaf(token) {
  switch (token.type) {
    case "inline":
      return build(token.children);
    case "code_inline":
      return h("code", token.content);
    case "fence":
    case "code_block":
      return h("pre.code", { tabindex: 0 }, token.content.replace(/\n$/, ""));
    case "softbreak":
    case "hardbreak":
      return h("br");
    case "hr":
      return h("hr");
    case "image":
      return link(
        token.attrGet("src"),
        t("Image: {name}", { name: token.content || token.attrGet("src") }),
      );
    default:
      return token.content;
  }
}
