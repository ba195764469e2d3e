// What the browser remembers. Consoles under different prefixes of one host keep their own.

import { useReducer } from "./view.js";

const PREFIX = `callsheet:${location.pathname}:`;

/** Texts by name. Where the browser forbids storage or has no room, they last until a reload. */
class Shelf {
  #unstored = new Map();
  #closed = false;

  constructor(storage) {
    this.storage = storage;
  }

  get(name) {
    if (this.#unstored.has(name)) return this.#unstored.get(name);
    return this.#tryWith((storage) => storage.getItem(PREFIX + name)) ?? null;
  }

  /** An empty value forgets the name. */
  set(name, value) {
    if (this.#closed) return;
    this.#unstored.set(name, value || null);
    this.#tryWith((storage) => {
      storage.removeItem(PREFIX + name);
      if (value) storage.setItem(PREFIX + name, value);
      this.#unstored.delete(name);
    });
  }

  /** Forget all but the name `spared`, and keep nothing more until the page has loaded again. */
  close(spared) {
    this.#closed = true;
    this.#unstored.clear();
    this.#tryWith((storage) => {
      for (const name of Object.keys(storage))
        if (name.startsWith(PREFIX) && name !== PREFIX + spared) storage.removeItem(name);
    });
  }

  #tryWith(work) {
    try {
      return work(window[this.storage]);
    } catch {
      return null;
    }
  }
}

/** What belongs to the person in this tab. It survives a reload, and signing out clears it. */
export const tab = new Shelf("sessionStorage");

/** What every tab shares, such as the language. */
export const device = new Shelf("localStorage");

/** Text that a person has typed and not sent, as `[text, setText]`. */
export function useDraft(name) {
  const [, changed] = useReducer((count) => count + 1, 0);
  const setText = (text) => {
    tab.set(`draft ${name}`, text);
    changed();
  };
  return [tab.get(`draft ${name}`) ?? "", setText];
}

/** Give text that could not be sent back to its box, before anything that was typed since. */
export function restoreDraft(name, text) {
  tab.set(`draft ${name}`, [text, tab.get(`draft ${name}`)].filter(Boolean).join("\n"));
}
