// The page is a function of what is known. Whatever changes that knowledge calls `redraw`, and
// Preact changes the nodes that differ. A string is always text: nothing here parses HTML.

import icons from "../vendor/lucide.js";
import { createElement, render, useMemo, useState } from "../vendor/preact.js";

export * from "../vendor/preact.js";

/**
 * `h("a.button.small", {href}, ...children)`, or `h(Component, properties, ...children)`.
 * Empty children, such as 0 and "", are left out.
 */
export function h(selector, ...children) {
  const properties = children[0]?.constructor === Object ? children.shift() : {};
  if (typeof selector !== "string")
    return createElement(selector, properties, ...present(children));
  const [tag, ...classes] = selector.split(".");
  const named = classes.length ? { class: classes.join(" ") } : {};
  return createElement(tag, { ...named, ...properties }, ...present(children));
}

const present = (child) => (Array.isArray(child) ? child.map(present) : child || null);

let root = null;
let due = false;

export function mount(component) {
  root = component;
  redraw();
}

export function redraw() {
  if (due || !root) return;
  due = true;
  queueMicrotask(() => {
    due = false;
    render(h(root), document.body);
  });
}

export const icon = (name) =>
  h(
    `svg.icon.${name}-icon`,
    { viewBox: "0 0 24 24", "aria-hidden": "true" },
    icons[name].map(([tag, attributes]) => h(tag, attributes)),
  );

/** Content that is costly to build, such as a megabyte of JSON. It is built when `inputs` change. */
export const cached = (inputs, build) => h(Cached, { inputs, build });

const Cached = ({ inputs, build }) => useMemo(build, inputs);

/** A `<details>` whose body is built only while it is open. `open` holds until a person folds it. */
export const fold = (style, summary, body, open = false) => h(Fold, { style, summary, body, open });

function Fold({ style, summary, body, open }) {
  const [chosen, choose] = useState(null);
  const isOpen = chosen ?? open;
  const onToggle = ({ currentTarget }) => currentTarget.open !== isOpen && choose(!isOpen);
  return h(`details${style}`, { open: isOpen, onToggle }, h("summary", summary), isOpen && body());
}
