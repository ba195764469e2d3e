// The chat's scrolling. As the content changes, either its end stays in view, or the turn that is
// being read stays where it is.

import { slid } from "../steady.js";
import { h, useLayoutEffect, useRef } from "../view.js";

/** It goes to the end whenever `sent`, the count of questions that were sent, changes. */
export function Scroller({ sent, children }) {
  const node = useRef();
  const view = useRef({ atEnd: true, top: 0, turn: null, offset: 0 }).current;

  /** Scroll by as much as the turn that is being read has moved. Any other scrolling picks anew. */
  function holdTurn() {
    const box = node.current;
    const hasScrolled = box.scrollTop !== view.top;
    const moved = view.turn?.isConnected ? view.turn.offsetTop - view.offset : 0;
    if (moved) box.scrollTop += moved;
    if (hasScrolled || !view.turn?.isConnected) {
      const isInView = (turn) => turn.offsetTop + turn.offsetHeight > box.scrollTop;
      view.turn = [...box.querySelectorAll(".turn")].find(isInView);
    }
    [view.offset, view.top] = [view.turn?.offsetTop, box.scrollTop];
  }

  function keepPlace() {
    const box = node.current;
    holdTurn();
    // Following the end would bring the next card's buttons to where the pointer rests.
    const resting = matchMedia("(hover: hover)").matches && box.querySelector("footer:hover");
    if (!view.atEnd || resting) return;
    box.scrollTop = box.scrollHeight;
    if (box.scrollTop !== view.top) slid();
    holdTurn();
  }

  function onScroll() {
    const { scrollHeight, scrollTop, clientHeight } = node.current;
    view.atEnd =
      scrollHeight - scrollTop - clientHeight < 24 || (view.atEnd && scrollTop >= view.top);
    holdTurn();
  }

  function onClick({ target }) {
    if (target.closest("summary, .earlier")) view.atEnd = false;
  }

  useLayoutEffect(() => {
    const observer = new ResizeObserver(keepPlace);
    observer.observe(node.current.firstChild);
    return () => observer.disconnect();
  }, []);
  useLayoutEffect(() => {
    view.atEnd = true;
    keepPlace();
  }, [sent]);
  return h("div.scroller", { ref: node, tabindex: -1, onScroll, onClick }, children);
}
