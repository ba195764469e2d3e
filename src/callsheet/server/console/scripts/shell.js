// What surrounds every page: the navigation, who is signed in, the language and the theme.

import { returnLink } from "./address.js";
import { language, t } from "./language.js";
import { useInbox } from "./pages/approvals.js";
import { device, tab } from "./saved.js";
import { session, signOut } from "./session.js";
import { h, icon, redraw } from "./view.js";
import { button, iconButton } from "./widgets.js";
import { callerOf } from "./wording.js";

export const brand = () =>
  h("span.brand", h("img", { src: "console/logo.svg", alt: "" }), "callsheet");

export function preferences() {
  const theme = device.get("theme");
  const dark = theme ? theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  const english = language() === "en";
  const setting = (name, value) => () => {
    device.set(name, value);
    redraw();
  };
  return h(
    "div.preferences",
    button(
      ".quiet.small",
      [icon("languages"), english ? "中文" : "English"],
      setting("language", english ? "zh-CN" : "en"),
    ),
    iconButton(dark ? "sun" : "moon", t("Switch theme"), setting("theme", dark ? "light" : "dark")),
  );
}

export function Sidebar({ section }) {
  const { me } = session;
  const sections = [
    ["chat", "message-square", t("Chat")],
    ["approvals", "inbox", t("Approvals"), h(Count)],
    ["runs", "activity", t("Runs")],
    ["tools", "wrench", t("Tools")],
    ["spending", "dollar-sign", t("Spending")],
  ];
  const title = sections.find(([name]) => name === section)?.[2];
  document.title = title ? `${title} · callsheet` : "callsheet";
  const links = sections.map(([name, symbol, label, extra]) =>
    h(
      "a",
      { href: returnLink(name), "aria-current": name === section ? "page" : null },
      icon(symbol),
      h("span.label", label),
      extra,
    ),
  );
  return h(
    "aside.sidebar",
    brand(),
    h("nav", links),
    me.model &&
      h("div.served", h("span.muted", t("Model")), h("span", { title: me.model }, me.model)),
    preferences(),
    h(
      "div.account",
      h("span.avatar", [...me.id][0]),
      h(
        "span.name",
        { title: me.scopes.join(", ") },
        callerOf({ caller: me.id, tenant: me.tenant }),
      ),
      tab.get("key") && iconButton("log-out", t("Sign out"), signOut),
    ),
  );
}

function Count() {
  const { listed, lists } = useInbox(() => 15);
  const more = lists.some(({ showMore }) => showMore) ? "+" : "";
  return h("span.count", listed.size > 0 && `${listed.size}${more}`);
}
