// Finds out who is there, and shows the page that the address names.

import { currentAddress, useReturn } from "./address.js";
import { alerts } from "./alerts.js";
import { pause, read } from "./api.js";
import { language, t } from "./language.js";
import { deliverAll } from "./outbox.js";
import { ApprovalsPage } from "./pages/approvals.js";
import { ChatPage } from "./pages/chat.js";
import { RunPage } from "./pages/run.js";
import { RunsPage } from "./pages/runs.js";
import { SignInPage } from "./pages/sign-in.js";
import { SpendingPage } from "./pages/spending.js";
import { ToolsPage } from "./pages/tools.js";
import { device } from "./saved.js";
import { meet, session } from "./session.js";
import { Sidebar } from "./shell.js";
import { useCopy } from "./store.js";
import { h, mount, redraw, useLayoutEffect, useRef } from "./view.js";
import { button, missing, notFound } from "./widgets.js";

let startError = null;

/** Ask who we are, until the server either says so or wants a key. */
async function start() {
  session.refused = false;
  while (!session.me && !session.refused && !session.leaving) {
    try {
      meet(await read("me"));
    } catch (error) {
      startError = error;
      redraw();
      if (!session.refused) await pause(2);
    }
  }
  startError = null;
  deliverAll();
  redraw();
}

function App() {
  document.documentElement.lang = language();
  document.documentElement.style.colorScheme = device.get("theme") ?? "";
  if (session.leaving) return null;
  if (session.me) return h(Shell);
  document.title = "callsheet";
  if (!startError || session.refused) return session.refused && h(SignInPage, { start });
  return h("main.gate", missing({ error: startError, refresh: () => location.reload() }));
}

function Shell() {
  const address = currentAddress();
  const main = useRef();
  const me = useCopy("me", () => 15).data;
  useLayoutEffect(() => void (me && meet(me)), [me]);
  useReturn(main, address);
  useLayoutEffect(() => {
    const first =
      matchMedia("(pointer: fine)").matches && main.current.querySelector("[data-focus]");
    (first || main.current).focus({ preventScroll: true });
  }, [address.section, address.id]);
  return [
    h(
      "div.shell",
      button(".skip", t("Skip to the page"), () => main.current.focus()),
      h(Sidebar, { section: address.section }),
      h("main", { ref: main, tabindex: -1 }, pageAt(address)),
    ),
    alerts(),
  ];
}

function pageAt({ section, id, query }) {
  if (section === "chat") return h(ChatPage, { thread: id });
  if (section === "approvals") return h(ApprovalsPage);
  if (section === "runs") return id ? h(RunPage, { key: id, id }) : h(RunsPage, { query });
  if (section === "tools") return h(ToolsPage);
  if (section === "spending") return h(SpendingPage, { query });
  return notFound(t("There is no such page."));
}

for (const event of ["hashchange", "storage"]) addEventListener(event, redraw);
mount(App);
start();
