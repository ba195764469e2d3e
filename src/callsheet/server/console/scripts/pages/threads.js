// The list of a caller's threads, gathered from its newest runs.

import { listRuns } from "../api.js";
import { h, icon, sync } from "../dom.js";
import { ago, t } from "../language.js";
import { inTurn } from "../live.js";
import { badge, button, chatLink, when } from "../widgets.js";

export function threadList({ me, signal, current }) {
  const runs = new Map();
  const list = h("div.thread-list");
  let next;

  async function load(before) {
    const page = await listRuns({ caller: me.id, before, limit: 200 }, signal);
    // Direct calls, as over MCP, have a thread but no question.
    for (const run of page.runs) if (run.thread && run.question) runs.set(run.id, run);
    if (before || next === undefined) next = page.next;
    const newest = [...runs.values()].sort((a, b) => b.opened - a.opened);
    const entries = [...Map.groupBy(newest, ({ thread }) => thread)].map(([name, turns]) => {
      const version = [turns.length, turns[0].status, ago(turns[0].updated)].join();
      return [`thread ${name}`, version, () => line(name, turns, name === current)];
    });
    sync(list, [
      ...entries,
      !entries.length && [
        "none",
        0,
        () => h("p.muted", t("Your conversations will be listed here.")),
      ],
      next && ["more", next, () => button(".quiet.small", t("Show more"), () => load(next))],
    ]);
  }

  // The address may say #/chat already, and then no hashchange would come.
  const onclick = ({ target }) =>
    target.closest("a")?.hash === (location.hash || "#/chat") &&
    dispatchEvent(new Event("hashchange"));
  const node = h(
    "aside.threads",
    { "aria-label": t("Threads"), onclick },
    h("a.button", { href: "#/chat" }, icon("plus"), t("New chat")),
    list,
  );
  return { node, refresh: inTurn(load) };
}

function line(name, turns, current) {
  const [{ status, updated }] = turns;
  return h(
    "a",
    { href: chatLink(name), "aria-current": current && "true" },
    h("span.title", turns.at(-1).question),
    h("span.muted", when(updated), ["running", "waiting"].includes(status) && badge(status)),
  );
}
