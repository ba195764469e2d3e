// Keeps a page up to date: a run's events over fetch (EventSource can't send a key), and polling.

import { news, request, runPath } from "./api.js";
import { parse } from "./json.js";

const ENDS = ["done", "waiting", "failed", "cancelled"];
const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));

/**
 * Yield a run's events until it stops, through lost connections and restarts of the server, which
 * are told as `{type: "offline"}`. Give its `id`, or the `response` that began it.
 */
export async function* follow({ id, response, signal }) {
  let since = "0"; // A `reset` goes back to the last result, so a new connection starts there too.
  for (let failures = 0; ; failures += 1) {
    try {
      response ??= await request(`${runPath(id)}/events`, {
        signal,
        headers: { "Last-Event-ID": since },
      });
      for await (const [event, eventId] of eventsOf(response)) {
        if (event.type === "run") [id, failures] = [event.id, 0];
        if (event.type === "result") since = eventId;
        yield event;
        if (ENDS.includes(event.type)) return news.dispatchEvent(new Event("moved"));
      }
    } catch (error) {
      if (signal.aborted || !id || [400, 401, 403, 404].includes(error.status)) throw error;
    }
    response = null;
    yield { type: "offline" };
    await pause(Math.min(0.5 * 2 ** failures, 8));
  }
}

async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    const frames = (rest + part.value).split("\n\n");
    rest = frames.pop();
    for (const frame of frames) {
      const field = (name) =>
        frame
          .split("\n")
          .find((line) => line.startsWith(name))
          ?.slice(name.length);
      const data = field("data: ");
      if (data) yield [parse(data), field("id: ")];
    }
  }
}

/** Call `refresh` now and then while the page is in view. After a failure it is simply called again. */
export async function poll(refresh, signal, seconds = 4) {
  for (await pause(seconds); !signal.aborted; await pause(seconds)) {
    if (!document.hidden) await refresh().catch(() => {});
  }
}

/** Make calls of `work` take turns, so that an old answer never lands after a newer one. */
export function inTurn(work) {
  let last = Promise.resolve();
  let next = null;
  const begin = () => {
    next = null;
    return work();
  };
  return () => (next ??= last = last.then(begin, begin));
}
