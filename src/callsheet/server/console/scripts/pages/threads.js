// The list of a caller's threads, the one with the newest turn first.

import { t } from "../language.js";
import { useList } from "../store.js";
import { h, icon } from "../view.js";
import { badge, button, chatLink, when } from "../widgets.js";

export function Threads({ current, onChoose }) {
  const { copy, items, showMore } = useList("threads", { limit: 50 });
  const line = ({ thread, question, status, updated }) =>
    h(
      "a",
      { key: thread, href: chatLink(thread), "aria-current": thread === current ? "true" : null },
      h("span.title", question),
      h("span.muted", when(updated), ["running", "waiting"].includes(status) && badge(status)),
    );
  return h(
    "aside.threads",
    { "aria-label": t("Threads"), onClick: ({ target }) => target.closest("a") && onChoose() },
    h("a.button", { href: "#/chat" }, icon("plus"), t("New chat")),
    h(
      "div.thread-list",
      items.filter(({ question }) => question).map(line), // Direct calls, as over MCP, have none.
      copy.data && !items.length && h("p.muted", t("Your conversations will be listed here.")),
      showMore && button(".quiet.small", t("Show more"), showMore),
    ),
  );
}
