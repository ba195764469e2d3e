// The address names the page. Coming back to a page finds it as it was left.

import { tab } from "./saved.js";
import { useLayoutEffect, useRef } from "./view.js";

const scrolls = new Map(); // by address, how far down the page was

export function currentAddress() {
  const { hash } = location;
  const [, name, id, query] = /^#?\/?([^/?]*)\/?([^?]*)\??(.*)/.exec(hash);
  const section = name || "chat";
  return { hash, section, id: decoded(id), query: Object.fromEntries(new URLSearchParams(query)) };
}

function decoded(id) {
  try {
    return decodeURIComponent(id);
  } catch {
    return id; // Someone typed a lone "%".
  }
}

/** The address at which a section was last seen: the open thread, or the filters of the runs. */
export const returnLink = (section) => tab.get(`address ${section}`) ?? `#/${section}`;

/** Remember the address, and scroll `main` to where it last was there, once the page has loaded. */
export function useReturn(main, { hash, section, id }) {
  const isOneRun = section === "runs" && id;
  if (!isOneRun) tab.set(`address ${section}`, hash);
  const shown = useRef(hash);
  if (shown.current !== hash) scrolls.set(shown.current, main.current.scrollTop); // It is still up.
  shown.current = hash;
  useLayoutEffect(() => {
    const restore = () => {
      if (main.current.querySelector(".skeleton")) return;
      loading.disconnect();
      // Approvals has other cards by now, so its old place would mean nothing.
      main.current.scrollTop = section === "approvals" ? 0 : (scrolls.get(hash) ?? 0);
    };
    const loading = new MutationObserver(restore);
    loading.observe(main.current, { childList: true, subtree: true });
    restore();
    return () => loading.disconnect();
  }, [hash]);
}
