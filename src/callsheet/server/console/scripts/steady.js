// What is under the pointer stays the same call. Things keep their order and their space on the
// screen, and where something must move all the same, its buttons don't act for a moment.

import { h, useLayoutEffect, useRef, useState } from "./view.js";
import { button } from "./widgets.js";

const SETTLE_MS = 800;
const LOOK_MS = 100;
let slides = 0;

/** Every key that has been given so far, in the order in which they first came. */
export function useKept(keys) {
  const kept = useRef(new Set()).current;
  for (const key of keys) kept.add(key);
  return [...kept];
}

/** A box that, while it `holds`, never gets lower than it was, whatever becomes of its content. */
export function Place({ holds = true, children }) {
  const node = useRef();
  const size = useRef({ width: 0, height: 0 }).current;
  useLayoutEffect(() => {
    const observer = new ResizeObserver(([{ target, contentRect }]) => {
      // The height that text needed at another width means nothing now.
      const resized = Math.abs(contentRect.width - size.width) > 20;
      if (resized) target.style.minHeight = "";
      Object.assign(size, { width: contentRect.width, height: contentRect.height });
    });
    observer.observe(node.current);
    return () => observer.disconnect();
  }, []);
  useLayoutEffect(() => {
    node.current.style.minHeight = holds ? `${size.height}px` : "";
  });
  return h("div.place", { ref: node }, children);
}

/** Say that the page has scrolled by itself, which moves every button under the pointer. */
export function slid() {
  slides += 1;
}

/**
 * A button whose press has consequences. It acts only once it has stood in one place, with one
 * `meaning`, for long enough to have been seen there. Nor does it act while it is `off`.
 */
export function SteadyButton({ style, meaning, off, action, children }) {
  const node = useRef();
  const seen = useRef({ state: null, since: 0 }).current;
  const [, setSettled] = useState(false);

  function isSettled() {
    const state = [meaning, slides, ...positionOf(node.current)].join();
    if (state !== seen.state) Object.assign(seen, { state, since: performance.now() });
    seen.settled = performance.now() - seen.since >= SETTLE_MS;
    setSettled(seen.settled);
    return seen.settled;
  }

  useLayoutEffect(() => {
    isSettled();
    const timer = setInterval(isSettled, LOOK_MS);
    return () => clearInterval(timer);
  }, [meaning]);
  const attributes = { ref: node, "aria-disabled": off || !seen.settled ? "true" : null };
  return button(`${style}.steady`, children, () => !off && isSettled() && action(), attributes);
}

/** Whether `value` is true, or was until a moment ago. */
export function useLingering(value) {
  const [lingers, setLingers] = useState(value);
  useLayoutEffect(() => {
    if (value) return setLingers(true);
    const timer = setTimeout(() => setLingers(false), SETTLE_MS);
    return () => clearTimeout(timer);
  }, [value]);
  return value || lingers;
}

/** Where a node is in the page's layout. A person's own scrolling doesn't change that. */
function positionOf(node) {
  let [left, top] = [0, 0];
  for (; node; node = node.offsetParent)
    [left, top] = [left + node.offsetLeft, top + node.offsetTop];
  return [left, top];
}
