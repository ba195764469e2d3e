// Requests to the public API, relative to the page. Without a key, a host's cookies may do.
// A connection that stays silent counts as lost, so no request waits for ever.

import { parse, stringify } from "./json.js";
import { t } from "./language.js";
import { tab } from "./saved.js";
import { refuse, session } from "./session.js";
import { redraw } from "./view.js";

/** `status` is 0 if no whole answer came. `type` and `run` are from the server's own error. */
export class ApiError extends Error {
  constructor(status, { message, type, run_id: run } = {}) {
    super(
      message ??
        (status
          ? t("The server answered {status}.", { status })
          : t("The server can't be reached.")),
    );
    Object.assign(this, { status, type, run });
  }

  /** Whether the same request may succeed later. A proxy's word on that counts only for size. */
  get passing() {
    if (!this.type) return this.status !== 413;
    return [401, 408, 429].includes(this.status) || this.status >= 500;
  }
}

export const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));

let clockAhead = 0; // of this device, in seconds

/** The time on the server's clock, which is the one that steps are stamped with. */
export const now = () => Date.now() / 1000 - clockAhead;

/**
 * Yield a response's text as it comes, or its bytes if it is `binary`. `patience` is how many
 * seconds of silence it allows, and `upload` how many more it gives the request to be sent.
 */
async function* receive(path, { signal, patience = 15, upload = 0, binary, ...options } = {}) {
  const connection = new AbortController();
  let watchdog;
  const heard = (more = 0) => {
    clearTimeout(watchdog);
    watchdog = setTimeout(() => connection.abort(), (patience + more) * 1000);
  };
  try {
    heard(upload);
    const response = await send(path, options, [connection.signal, signal ?? []].flat());
    const stream = binary ? response.body : response.body?.pipeThrough(new TextDecoderStream());
    const reader = stream?.getReader();
    for (let part; reader && !(part = await reader.read()).done; heard()) yield part.value;
  } catch (error) {
    throw error instanceof ApiError ? error : new ApiError(0);
  } finally {
    clearTimeout(watchdog);
    connection.abort();
  }
}

async function send(path, { body, method = body ? "POST" : "GET", headers }, signals) {
  if (session.leaving) throw new ApiError(0);
  const key = tab.get("key");
  const response = await fetch(`api/${path}`, {
    method,
    body: body && stringify(body),
    headers: {
      ...headers,
      ...(key && { Authorization: `Bearer ${key}` }),
      ...(body && { "Content-Type": "application/json" }),
    },
    cache: "no-store",
    signal: AbortSignal.any(signals),
  });
  // The Date header is whole seconds, and may be a second old, so a small difference means nothing.
  const ahead = (Date.now() - Date.parse(response.headers.get("date"))) / 1000;
  clockAhead = Math.abs(ahead) > 5 ? ahead : 0;
  // A page in place of an answer comes from something on the way, such as a hotel's sign-in.
  if (response.ok && response.headers.get("content-type")?.includes("html")) throw new ApiError(0);
  if (response.ok) return response;
  if (response.status === 401 && key === tab.get("key") && !session.refused) {
    refuse();
    redraw();
  }
  const told = await response.json().catch(() => null); // A proxy's error is not JSON.
  throw new ApiError(response.status, told?.error ?? {});
}

export async function readText(path, options) {
  let text = "";
  for await (const part of receive(path, options)) text += part;
  return text;
}

export async function readBlob(path) {
  const parts = [];
  for await (const part of receive(path, { binary: true })) parts.push(part);
  return new Blob(parts);
}

export const read = async (path, options) => parse(await readText(path, options));

/** Yield a stream's server-sent events, each with its `id` as `n`. EventSource can't send a key. */
export async function* readEvents(path, options) {
  let rest = "";
  const patience = 2 * session.me.keepalive_seconds + 0.5; // two missed keep-alives
  for await (const part of receive(path, { patience, ...options })) {
    const frames = (rest + part).split("\n\n");
    rest = frames.pop();
    for (const lines of frames.map((frame) => frame.split("\n"))) {
      const field = (name) => lines.find((line) => line.startsWith(name))?.slice(name.length);
      const [data, id] = [field("data: "), field("id: ")];
      if (data) yield { ...parse(data), n: id && Number(id) };
    }
  }
}

export const runPath = (id) => `runs/${encodeURIComponent(id)}`;

export const query = (values) =>
  new URLSearchParams(Object.entries(values).filter(([, value]) => value)).toString();
