// The inbox. A card keeps its place once decided, and new ones come last,
// so that another call never slides under a pointer that is about to approve.

import { listRuns, news, rereadRun } from "../api.js";
import { isPending, isUnchecked } from "../calls.js";
import { decisionEntry } from "../decision.js";
import { h, sync } from "../dom.js";
import { t } from "../language.js";
import { inTurn, poll } from "../live.js";
import { button, empty, heading } from "../widgets.js";

const PAGE = 20;

export async function approvalsPage({ me, signal }) {
  const trays = [
    tray(t("Waiting for a decision"), { status: "waiting" }, isPending),
    tray(t("Outcomes to check"), { unknown: true }, (run, call) => isUnchecked(call)),
  ];
  const clear = empty(
    "shield-check",
    t("Nothing needs you"),
    t("Calls that wait for approval, and writes whose outcome is unknown, appear here."),
  );
  const refresh = inTurn(async () => {
    await Promise.all(trays.map((one) => one.load({ me, signal, refresh })));
    clear.hidden = trays.some(({ node }) => !node.hidden);
  });
  await refresh();
  poll(refresh, signal);
  const about = t(
    "A waiting call runs only once a person approves it, with exactly these arguments.",
  );
  return h(
    "div.page.narrow",
    heading(t("Approvals"), about),
    trays.map(({ node }) => node),
    clear,
  );
}

function tray(title, filter, belongs) {
  const runs = new Map();
  const shown = new Map(); // the calls that have had a card, in order
  const [cards, foot] = [h("div.stack", { tabindex: -1 }), h("div.more")];
  const node = h("section.tray", h("h2.section", title), cards, foot);
  let pages = 1;

  async function list(signal) {
    const found = new Map();
    let before = null;
    for (let page = 0; page === 0 || (before && page < pages); page += 1) {
      const { runs, next } = await listRuns({ ...filter, before, limit: PAGE }, signal);
      const wanted = runs.filter((run) => filter.unknown || !run.for_client);
      for (const { id, updated } of wanted) found.set(id, updated);
      before = next;
    }
    return [found, Boolean(before)];
  }

  async function load({ me, signal, refresh }) {
    const [found, hasMore] = await list(signal);
    const isOpen = (run) =>
      run.status === "running" || run.calls.some((call) => belongs(run, call));
    const changed = [...found]
      .filter(([id, updated]) => runs.get(id)?.updated !== updated)
      .map(([id]) => id);
    const left = [...runs.values()]
      .filter((run) => !found.has(run.id) && isOpen(run))
      .map(({ id }) => id);
    const read = async (id) => (await rereadRun(id, signal)) ?? void runs.delete(id);
    for (const run of (await Promise.all([...changed, ...left].map(read))).filter(Boolean)) {
      runs.set(run.id, run);
      for (const call of run.calls)
        if (belongs(run, call)) shown.set(`${run.id} ${call.id}`, [call.id, run.id]);
    }
    if (changed.length) news.dispatchEvent(new Event("moved"));
    const entries = [...shown.values()].map(([callId, runId]) => {
      const run = runs.get(runId);
      return (
        run &&
        decisionEntry(
          run,
          run.calls.find(({ id }) => id === callId),
          { me, refresh, full: true },
        )
      );
    });
    const more = () => {
      pages += 1;
      return refresh();
    };
    sync(foot, [hasMore && ["more", 0, () => button("", t("Show more"), more)]]);
    node.hidden = !sync(cards, entries).firstChild;
  }

  return { node, load };
}
