// Small parts that every page uses.

import { fill, h, icon } from "./dom.js";
import { ago, moment, t } from "./language.js";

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
  const [label, tone, symbol] = looks[state];
  return { label, tone, symbol };
}

export const tag = (text, tone = "plain") => h(`span.tag.${tone}`, text);

export function badge(state) {
  const { label, tone, symbol } = lookOf(state);
  return tag([icon(symbol), label], tone);
}

export const when = (at) => h("time", { title: moment(at) }, ago(at));

export const heading = (title, about, ...actions) =>
  h("header.heading", h("div", h("h1", title), h("p.muted", about)), actions);

export const empty = (symbol, title, about, action) =>
  h("div.empty", h("span.emblem", icon(symbol)), h("h2", title), h("p.muted", about), action);

export const notice = (tone, title, about, action) =>
  h(
    `div.notice.${tone}`,
    icon(tone === "bad" ? "circle-alert" : "info"),
    h("div", h("strong", title), about && h("p", about)),
    action,
  );

export const labelled = (label, ...content) => h("section.labelled", h("h3", label), content);

export const facts = (pairs) =>
  h(
    "dl.facts",
    pairs.map(([name, value]) => value && h("div", h("dt", name), h("dd", value))),
  );

/** A button that is off while its `action` runs, and tells of its failure. */
export function button(style, content, action, attributes = {}) {
  async function onclick(event) {
    // The second half of a double click could land on whatever took this button's place.
    if (event.detail > 1 || node.ariaDisabled) return;
    node.ariaDisabled = "true";
    try {
      await action();
    } catch (error) {
      complain(error);
    } finally {
      node.ariaDisabled = null;
    }
  }
  const node = h(`button.button${style}`, { type: "button", onclick, ...attributes }, content);
  return node;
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

export const toasts = h("div.toasts", { role: "alert" });

export function complain(error) {
  if (error.name === "AbortError" || error.status === 401) return;
  const toast = notice("bad", t("That didn't work"), error.message);
  fill(toasts, toast);
  setTimeout(() => toast.remove(), 8000);
}
