// Requests to the public API, relative to the page. Without a key, a host's cookies may do.

import { parse } from "./json.js";
import { t } from "./language.js";
import { recall } from "./saved.js";

/** `status` is 0 if the server was not reached. */
export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** Tells `unauthorized` when the server refuses the key, and `moved` when a run was decided or stopped. */
export const news = new EventTarget();

export async function request(path, { body, headers = {}, ...options } = {}) {
  const key = recall("key");
  if (key) headers = { ...headers, Authorization: `Bearer ${key}` };
  if (body) {
    headers = { ...headers, "Content-Type": "application/json" };
    options = { ...options, method: "POST", body: JSON.stringify(body) };
  }
  const response = await fetch(`api/${path}`, { ...options, headers, cache: "no-store" }).catch(
    (error) => {
      throw options.signal?.aborted ? error : new ApiError(0, t("The server can't be reached."));
    },
  );
  if (response.ok) return response;
  if (response.status === 401) news.dispatchEvent(new Event("unauthorized"));
  const told = await response.json().catch(() => null); // A proxy's error is not JSON.
  const message =
    told?.error?.message ?? t("The server answered {status}.", { status: response.status });
  throw new ApiError(response.status, message);
}

export const read = async (path, options) => parse(await (await request(path, options)).text());

export const runPath = (id) => `runs/${encodeURIComponent(id)}`;

export const readRun = (id, signal) => read(runPath(id), { signal });

/** Read a run again. It is undefined if it has been deleted since. */
export const rereadRun = (id, signal) =>
  readRun(id, signal).catch((error) => {
    if (error.status !== 404) throw error;
  });

export const listRuns = (filters, signal) => read(`runs?${query(filters)}`, { signal });

/** Continue a run, with or without decisions. It goes on whatever becomes of this page. */
export const resume = (id, decisions) =>
  request(`${runPath(id)}/resume`, { body: { ...decisions, background: true } });

export const cancel = (id) => request(`${runPath(id)}/cancel`, { body: {} });

export const query = (values) =>
  new URLSearchParams(Object.entries(values).filter(([, value]) => value));

export const may = (me, scope) => me.scopes.includes(scope) || me.scopes.includes("*");

export const commands = (me, run) => run.caller === me.id || may(me, "admin");
