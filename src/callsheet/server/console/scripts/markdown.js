// An answer as Markdown. The library only makes tokens, and the nodes are made here:
// HTML stays text, and an image becomes a link, since fetching it could leak the conversation.

import MarkdownIt from "../vendor/markdown-it.js";
import { h } from "./dom.js";
import { t } from "./language.js";

const parser = new MarkdownIt({ html: false, linkify: true });
parser.validateLink = (url) => /^(https?:\/\/|mailto:)/i.test(url);
parser.linkify.set({ fuzzyLink: false }); // or shop.py would be a site in Paraguay

// CommonMark expects a space after `**注意：**`, and Chinese has none.
parser.inline.State = class extends parser.inline.State {
  scanDelims(start, canSplitWord) {
    const found = super.scanDelims(start, canSplitWord);
    const [before, after] = [this.src[start - 1] ?? " ", this.src[start + found.length] ?? " "];
    if (!canSplitWord || !/[\p{Script=Han}\u3001-\u30ff\uff01-\uff60]/u.test(before + after))
      return found;
    return { ...found, can_open: /\S/.test(after), can_close: /\S/.test(before) };
  }
};

export const markdown = (text) => build(h("div.prose"), parser.parse(text, {}));

function build(root, tokens) {
  const open = [root];
  for (const token of tokens) {
    if (token.hidden) continue;
    if (token.type === "inline") build(open.at(-1), token.children);
    else if (token.nesting === 1) open.push(open.at(-1).appendChild(container(token)));
    else if (token.nesting === -1) open.pop();
    else open.at(-1).append(leaf(token));
  }
  return root;
}

const link = (href, text) =>
  h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, text);

function container(token) {
  if (token.tag === "a") return link(token.attrGet("href"));
  const align = token.attrGet("style")?.split(":")[1];
  return h(token.tag, { start: token.attrGet("start"), style: { "text-align": align ?? "" } });
}

function leaf(token) {
  switch (token.type) {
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
