// Builds the page from nodes. A string is always text: nothing in the console parses HTML.

import icons from "../vendor/lucide.js";

/** `h("a.button.small", {href, onclick}, ...children)`. Empty children and attributes are left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name === "style")
      for (const pair of Object.entries(value)) node.style.setProperty(...pair);
    else if (value != null && value !== false) node.setAttribute(name, value === true ? "" : value);
  }
  return fill(node, children);
}

export function fill(node, ...children) {
  node.replaceChildren();
  for (const child of children.flat(Infinity)) if (child) node.append(child);
  return node;
}

export function icon(name) {
  const shapes = icons[name].map(([tag, attributes]) => svg(tag, attributes));
  return fill(
    svg("svg", { viewBox: "0 0 24 24", class: `icon ${name}-icon`, "aria-hidden": true }),
    shapes,
  );
}

function svg(tag, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const pair of Object.entries(attributes)) node.setAttribute(...pair);
  return node;
}

const synced = new WeakMap();

/**
 * Make `parent` hold one node for each `[key, version, build]`. A node is built again only when its
 * version changes, so a refresh keeps focus, selections and what a person has typed or unfolded.
 */
export function sync(parent, entries) {
  const before = synced.get(parent) ?? new Map();
  const after = new Map();
  for (const [key, version, build] of entries.filter(Boolean)) {
    const old = before.get(key);
    const node = old && old.version === version ? old.node : build();
    if (old?.node.open) node.open = true;
    after.set(key, { version, node });
  }
  for (const [key, { node }] of before) if (after.get(key)?.node !== node) node.remove();
  let next = parent.firstChild;
  for (const { node } of after.values()) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
  synced.set(parent, after);
  return parent;
}

/** A `<details>` whose body is built when it first opens. */
export function fold(selector, summary, body, open = false) {
  const ontoggle = () => node.open && node.children.length === 1 && node.append(body());
  const node = h(`details${selector}`, { open, ontoggle }, h("summary", summary));
  ontoggle();
  return node;
}
