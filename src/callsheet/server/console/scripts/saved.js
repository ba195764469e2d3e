// What the browser remembers. Consoles under different prefixes of one host keep their own.

const named = (name) => `callsheet:${location.pathname}:${name}`;
const here = new Map(); // for a browser that forbids storage

export function recall(name) {
  try {
    return sessionStorage.getItem(named(name)) ?? localStorage.getItem(named(name));
  } catch {
    return here.get(name) ?? null;
  }
}

/** Keep `value` for this tab, or on this device if `lasting`. Null forgets it. */
export function remember(name, value, lasting = true) {
  here.set(name, value);
  try {
    for (const storage of [sessionStorage, localStorage]) storage.removeItem(named(name));
    if (value !== null) (lasting ? localStorage : sessionStorage).setItem(named(name), value);
  } catch {
    // It then lasts until the page is left.
  }
}
