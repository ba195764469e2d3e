// Words, numbers and times in the reader's language. The English text is its own key.

import chinese from "./chinese.js";
import { device } from "./saved.js";

export const language = () =>
  device.get("language") ?? (navigator.language.startsWith("zh") ? "zh-CN" : "en");

export function t(english, values = {}) {
  const text = language() !== "en" && Object.hasOwn(chinese, english) ? chinese[english] : english;
  return text.replace(/\{(\w+)\}/g, (place, name) => values[name] ?? place);
}

export const number = (value) => Number(value).toLocaleString(language());

/** To the cent, or for less than a dollar to three digits that count, as in $0.000123. */
export function dollars(amount) {
  const digits = Number(amount) > 0 ? 2 - Math.floor(Math.log10(Number(amount))) : 2;
  return Number(amount).toLocaleString(language(), {
    style: "currency",
    currency: "USD",
    maximumFractionDigits: Math.min(Math.max(digits, 2), 12),
  });
}

export function duration(seconds) {
  if (seconds < 0.001) return "<1 ms";
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 120) return `${Number(seconds).toFixed(seconds < 10 ? 2 : 1)} s`;
  const [size, unit] = unitOf(seconds / 2);
  return Math.round(seconds / size).toLocaleString(language(), { style: "unit", unit });
}

export const moment = (at) =>
  new Date(at * 1000).toLocaleString(language(), { dateStyle: "medium", timeStyle: "medium" });

export function ago(at, now) {
  const seconds = now - at;
  if (seconds < 60) return t("just now");
  if (seconds > 7 * 86400)
    return new Date(at * 1000).toLocaleDateString(language(), { dateStyle: "medium" });
  const [size, unit] = unitOf(seconds);
  return new Intl.RelativeTimeFormat(language(), { style: "short" }).format(
    -Math.floor(seconds / size),
    unit,
  );
}

/** How long it is until a moment, as in "in 3 hr.". */
export function until(at, now) {
  const seconds = Math.max(at - now, 0);
  const [size, unit] = seconds < 120 ? [1, "second"] : unitOf(seconds / 2);
  const format = new Intl.RelativeTimeFormat(language(), { style: "short" });
  return format.format(Math.floor(seconds / size), unit);
}

function unitOf(seconds) {
  if (seconds < 3600) return [60, "minute"];
  return seconds < 86400 ? [3600, "hour"] : [86400, "day"];
}
