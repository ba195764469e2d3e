// Small parts that every page uses.

import { now } from "./api.js";
import { ago, moment, t } from "./language.js";
import { h, icon, redraw } from "./view.js";

export const runLink = (id) => `#/runs/${encodeURIComponent(id)}`;
export const chatLink = (thread) => `#/chat/${encodeURIComponent(thread)}`;

/** The label, tone and icon of a run's status or a call's outcome. */
export function lookOf(state) {
  const looks = {
    running: [t("Running"), "busy", "loader-circle"],
    waiting: [t("Waiting"), "warn", "clock"],
    done: [t("Done"), "good", "check"],
    failed: [t("Failed"), "bad", "x"],
    cancelled: [t("Cancelled"), "plain", "ban"],
    ok: [t("OK"), "good", "check"],
    invalid: [t("Invalid"), "bad", "circle-alert"],
    denied: [t("Denied"), "plain", "ban"],
    refused: [t("Refused"), "bad", "ban"],
    skipped: [t("Skipped"), "plain", "arrow-right"],
    unknown: [t("Unknown outcome"), "warn", "circle-help"],
    idle: [t("Not run"), "plain", "clock"],
  };
  const [label, tone, symbol] = looks[state] ?? [state, "plain", "info"];
  return { label, tone, symbol };
}

export const tag = (text, tone = "plain") => h(`span.tag.${tone}`, text);

export function badge(state) {
  const { label, tone, symbol } = lookOf(state);
  return tag([icon(symbol), label], tone);
}

export const when = (at) => h("time", { title: moment(at) }, ago(at, now()));

export const heading = (title, about, ...actions) =>
  h("header.heading", h("div", h("h1", title), h("p.muted", about)), actions);

export const empty = (symbol, title, about, action) =>
  h("div.empty", h("span.emblem", icon(symbol)), h("h2", title), h("p.muted", about), action);

export const notice = (tone, title, about, action) =>
  h(
    `div.notice.${tone}`,
    icon(tone === "bad" ? "circle-alert" : "info"),
    h("div", h("strong", title), about),
    action,
  );

export const labelled = (label, ...content) => h("section.labelled", h("h3", label), content);

export const facts = (pairs) =>
  h(
    "dl.facts",
    pairs.map(([name, value]) => value && h("div", h("dt", name), h("dd", value))),
  );

export const working = (text) => h("p.working", icon("loader-circle"), text);

export const skeleton = () =>
  h("div.stack.skeleton", { role: "status", "aria-label": t("Loading") }, h("i"), h("i"), h("i"));

/** What stands in for a copy that has no data: it is loading, or can't be had. */
export function missing({ error, refresh }) {
  if (!error) return skeleton();
  if (error.type === "not_found")
    return notFound(t("There is no such run. It may have been deleted."));
  const again = button("", [icon("rotate-cw"), t("Try again")], refresh);
  return empty("circle-alert", t("This could not be loaded"), error.message, again);
}

export const notFound = (about) =>
  empty("search", t("Not found"), about, h("a.button", { href: "#/runs" }, t("All runs")));

/** The errors of buttons' actions, each for as long as it is shown. */
export const complaints = new Set();

/** Do something that a person asked for, and tell them if it fails. */
export async function complaining(action) {
  try {
    await action();
  } catch (error) {
    complaints.add(error);
    setTimeout(() => complaints.delete(error) && redraw(), 8000);
    redraw();
  }
}

/** A button that tells of the failure of its `action`. */
export function button(style, content, action, attributes = {}) {
  // The second half of a double click could land on whatever took this button's place.
  const onClick = (event) => event.detail > 1 || complaining(action);
  return h(`button.button${style}`, { type: "button", onClick, ...attributes }, content);
}

export const iconButton = (symbol, label, action, attributes) =>
  button(".quiet.square", icon(symbol), action, {
    title: label,
    "aria-label": label,
    ...attributes,
  });

/** Enter that ends an input method's composition is not a wish to send. Safari marks it 229. */
export const isSend = (event) =>
  event.key === "Enter" && !event.shiftKey && !event.isComposing && event.keyCode !== 229;
