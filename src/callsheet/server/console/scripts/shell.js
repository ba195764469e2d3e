// What surrounds every page: the navigation, who is signed in, the language and the theme.

import { listRuns, news } from "./api.js";
import { h, icon } from "./dom.js";
import { language, t } from "./language.js";
import { inTurn, poll } from "./live.js";
import { recall, remember } from "./saved.js";
import { button, iconButton } from "./widgets.js";

const COUNTED = 99;

export const brand = () =>
  h("span.brand", h("img", { src: "console/logo.svg", alt: "" }), "callsheet");

export function applyPreferences() {
  document.documentElement.lang = language();
  document.documentElement.style.colorScheme = recall("theme") ?? "";
}

export function preferences(restart) {
  const isDark = () =>
    recall("theme")
      ? recall("theme") === "dark"
      : matchMedia("(prefers-color-scheme: dark)").matches;
  const english = language() === "en";
  const theme = iconButton(isDark() ? "sun" : "moon", t("Switch theme"), () => {
    remember("theme", isDark() ? "light" : "dark");
    applyPreferences();
    theme.replaceChildren(icon(isDark() ? "sun" : "moon"));
  });
  const translate = () => {
    remember("language", english ? "zh-CN" : "en");
    return restart();
  };
  return [
    button(".quiet.small", [icon("languages"), english ? "中文" : "English"], translate),
    theme,
  ];
}

export function sidebar(me, restart, signal) {
  const count = h("span.count");
  const links = [
    ["chat", "message-square", t("Chat")],
    ["approvals", "inbox", t("Approvals"), count],
    ["runs", "activity", t("Runs")],
    ["tools", "wrench", t("Tools")],
  ].map(([name, symbol, label, extra]) =>
    h("a", { href: `#/${name}` }, icon(symbol), h("span.label", label), extra),
  );
  const signOut = () => {
    remember("key", null);
    return restart();
  };
  keepCounting(count, signal);
  return h(
    "aside.sidebar",
    brand(),
    h("nav", links),
    me.model &&
      h("div.served", h("span.muted", t("Model")), h("span", { title: me.model }, me.model)),
    h("div.preferences", preferences(restart)),
    h(
      "div.account",
      h("span.avatar", [...me.id][0]),
      h("span.name", { title: me.scopes.join(", ") }, me.id),
      recall("key") && iconButton("log-out", t("Sign out"), signOut),
    ),
  );
}

function keepCounting(count, signal) {
  const refresh = inTurn(async () => {
    const filters = [{ status: "waiting" }, { unknown: true }];
    const pages = await Promise.all(
      filters.map((one) => listRuns({ ...one, limit: COUNTED + 1 }, signal)),
    );
    const wanted = pages.flatMap(({ runs }) => runs.filter((run) => run.unknown || !run.for_client));
    const { size } = new Set(wanted.map(({ id }) => id));
    count.textContent = size > COUNTED ? `${COUNTED}+` : size || "";
  });
  const quietly = () => refresh().catch(() => {}); // The page itself tells of a lost server.
  news.addEventListener("moved", quietly, { signal });
  addEventListener("hashchange", quietly, { signal });
  poll(refresh, signal, 15);
  quietly();
}
