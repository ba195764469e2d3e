// The page's one copy of each thing that the server knows, by its path in the API.
// A copy exists only while something on the screen uses it, and is read again all that time.

import { query, readText, runPath } from "./api.js";
import { everyCall, isUnchecked } from "./calls.js";
import { parse } from "./json.js";
import { redraw, useLayoutEffect, useRef } from "./view.js";

const USUAL_SECONDS = 4;
const copies = new Map();

class Copy {
  pages = []; // the answer, and for a list the further pages that were asked for
  error = null; // why the last reading failed
  gone = false; // whether it was there, and has been deleted since
  users = new Set(); // each says how many seconds old the copy may get
  wantedPages = 1;
  #text = "";
  #begun = 0; // how many readings have begun
  #landed = 0; // the number of the newest one that has ended
  #readAt = -Infinity;

  constructor(path) {
    this.path = path;
  }

  get data() {
    return this.pages[0];
  }

  get isDue() {
    const seconds = Math.min(...[...this.users].map((user) => user.current(this)));
    const age = (performance.now() - this.#readAt) / 1000;
    return (
      this.#landed === this.#begun &&
      age >= (this.error?.passing ? USUAL_SECONDS / 2 : seconds) - 0.5
    );
  }

  /** Read it again, and give the answer. An old answer never replaces a newer one. */
  async read(options) {
    const number = (this.#begun += 1);
    const land = (change) => {
      if (number < this.#landed) return;
      [this.#landed, this.#readAt] = [number, performance.now()];
      change();
      redraw();
    };
    try {
      const [pages, text] = await this.#fetch(options);
      land(() => {
        if (text !== this.#text) [this.pages, this.#text] = [pages, text];
        [this.error, this.gone] = [null, false];
      });
      return pages[0];
    } catch (error) {
      land(() => {
        this.error = error;
        if (error.type !== "not_found") return;
        this.gone ||= this.pages.length > 0;
        [this.pages, this.#text] = [[], ""];
      });
      throw error;
    }
  }

  /** As `read`, for callers that leave a failure to be shown from `error`. */
  refresh = () => this.read().catch(() => {});

  async #fetch(options) {
    const pages = [];
    let whole = "";
    do {
      const before = pages.at(-1)?.next;
      const path = before ? `${this.path}&${query({ before })}` : this.path;
      const text = await readText(path, options);
      pages.push(parse(text));
      whole += text;
    } while (pages.length < this.wantedPages && pages.at(-1).next);
    return [pages, whole];
  }
}

function copyOf(path) {
  if (!copies.has(path)) copies.set(path, new Copy(path));
  return copies.get(path);
}

/** The copies of `paths`. `seconds` gives how old a copy may get. */
function useCopies(paths, seconds = () => USUAL_SECONDS) {
  const user = useRef();
  user.current = seconds;
  const used = useRef([]);
  const wanted = paths.map(copyOf);
  const use = (next) => {
    for (const copy of next) {
      if (copy.users.size === 0) copy.refresh();
      copies.set(copy.path, copy);
      copy.users.add(user);
    }
    for (const copy of used.current.filter((one) => !next.includes(one))) {
      copy.users.delete(user);
      if (copy.users.size === 0) copies.delete(copy.path);
    }
    used.current = next;
  };
  useLayoutEffect(() => use(wanted));
  useLayoutEffect(() => () => use([]), []);
  return wanted;
}

export const useCopy = (path, seconds) => useCopies([path], seconds)[0];

/** A list such as `runs`, with its `items`, and `showMore` if there are more. */
export function useList(name, filters, seconds) {
  const copy = useCopy(`${name}?${query(filters)}`, seconds);
  const showMore = () => {
    copy.wantedPages = copy.pages.length + 1;
    return copy.read();
  };
  return {
    copy,
    items: copy.pages.flatMap((page) => page[name]),
    showMore: copy.pages.at(-1)?.next && showMore,
  };
}

/**
 * The copies of runs, by id. One that needs a person is read at the usual pace, since why its call
 * waits can change with no new step. One that is over is read again when its line in `listed`, a
 * list that is kept fresh, has changed. With no line there, it is read every `idleSeconds`.
 */
export function useRuns(ids, listed = [], idleSeconds = USUAL_SECONDS) {
  const found = useCopies(ids.map(runPath), ({ data: run, gone }) => {
    if (gone) return Infinity;
    if (run?.status === "running") return 1;
    if (!run || run.status === "waiting" || everyCall(run).some(isUnchecked)) return USUAL_SECONDS;
    const line = listed.find(({ id }) => id === run.id);
    if (!line) return idleSeconds;
    return Number(line.updated) === Number(run.updated) ? Infinity : 0;
  });
  return new Map(ids.map((id, at) => [id, found[at]]));
}

export const useRun = (id) => useRuns([id]).get(id);

/** A run as it is now, or null if there is none. Whatever shows the run is brought up to date. */
export const readRun = (id, options) =>
  (copies.get(runPath(id)) ?? new Copy(runPath(id))).read(options).catch((error) => {
    if (error.type === "not_found") return null;
    throw error;
  });

/** Whether something on the screen may be out of date, since the server isn't answering. */
export const isCutOff = () => [...copies.values()].some((copy) => copy.data && copy.error?.passing);

export function refreshAll() {
  for (const copy of copies.values())
    if ([...copy.users].some((user) => user.current(copy) < Infinity)) copy.refresh();
}

setInterval(() => {
  if (!document.hidden) for (const copy of copies.values()) if (copy.isDue) copy.refresh();
}, 1000);
for (const event of ["focus", "online", "visibilitychange"])
  addEventListener(event, () => document.hidden || refreshAll());
