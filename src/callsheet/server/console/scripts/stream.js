// Follows a run's events while it goes on. A stored step only prompts a new reading of the run's
// one copy. What is kept here is what no step holds yet: a reply's text so far, and progress.

import { now, pause, readEvents, runPath } from "./api.js";
import { refreshAll } from "./store.js";
import { redraw, useEffect, useMemo } from "./view.js";

const ENDS = ["done", "waiting", "failed", "cancelled"];
const offered = new Map(); // by run's id, the stream that began the run

/**
 * Let whatever shows the run go on with the stream that began it. That one has missed nothing, and
 * comes from the very process that drives the run. `connection` is what ends it.
 */
export function offerStream(id, events, connection) {
  offered.set(id, { events, connection });
  setTimeout(() => offered.delete(id) && connection.abort(), 5000);
}

/** Gives `{unstored, progress, heardAt, lost}` for the copy of a run. */
export function useStream(copy) {
  const running = copy.data?.status === "running";
  const live = useMemo(() => ({ replies: [], progress: {}, heardAt: 0, lost: false }), [running]);
  useEffect(() => {
    const shown = new AbortController();
    if (running) follow(copy, live, shown.signal);
    return () => shown.abort();
  }, [live]);
  return { ...live, unstored: live.replies.filter((reply) => !isStored(reply, copy.data)) };
}

/** A reply that was corrected is stored but not shown, and the next one streams in its place. */
const isStored = ({ since }, { steps }) =>
  steps.some(
    ({ kind, n }) => kind === "replied" && n >= since && steps[n + 1]?.why !== "correction",
  );

async function follow(copy, live, signal) {
  let frame = null;
  for (let failures = 0; !signal.aborted && copy.data; failures += 1) {
    const { id, steps } = copy.data;
    const begun = offered.get(id);
    let since = offered.delete(id) ? 0 : steps.length;
    if (begun) signal.addEventListener("abort", () => begun.connection.abort());
    try {
      const options = { signal, headers: { "Last-Event-ID": since } };
      for await (const event of begun?.events ?? readEvents(`${runPath(id)}/events`, options)) {
        [failures, live.lost, since] = [0, false, event.n ?? since];
        hear(live, event, since);
        if (event.type === "call" || event.type === "result") copy.refresh();
        if (ENDS.includes(event.type)) refreshAll();
        frame ??= requestAnimationFrame(() => {
          frame = null;
          redraw();
        });
      }
    } catch {
      live.lost = true;
      redraw();
    }
    await pause(Math.min(0.25 * 2 ** failures, 4));
  }
}

function hear(live, event, since) {
  const { type } = event;
  if (type === "reset") {
    live.replies = [];
  } else if (type === "text" || type === "reasoning") {
    if (live.replies.at(-1)?.since !== since) live.replies.push({ since, text: "", reasoning: "" });
    live.replies.at(-1)[type] += event.text;
    live.heardAt = now();
  } else if (type === "child") {
    live.heardAt = now();
  } else if (type === "progress") {
    const count = event.total && `${event.done ?? 0}/${event.total}`;
    live.progress[event.call_id] = [event.message, count].filter(Boolean).join(" ");
  }
}
