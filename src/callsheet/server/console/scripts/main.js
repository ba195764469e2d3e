// Finds out who is there, and shows the page that the address names.
// A page is an async function that gives a node, and stops its work when its `signal` is aborted.

import { news, read } from "./api.js";
import { fill, h, icon } from "./dom.js";
import { t } from "./language.js";
import { approvalsPage } from "./pages/approvals.js";
import { chatPage } from "./pages/chat.js";
import { runPage } from "./pages/run.js";
import { runsPage } from "./pages/runs.js";
import { signInPage } from "./pages/sign-in.js";
import { toolsPage } from "./pages/tools.js";
import { recall, remember } from "./saved.js";
import { applyPreferences, sidebar } from "./shell.js";
import { button, empty, toasts } from "./widgets.js";

const PAGES = new Map([
  ["chat", chatPage],
  ["approvals", approvalsPage],
  ["runs", (visit) => (visit.id ? runPage(visit) : runsPage(visit))],
  ["tools", toolsPage],
]);

let session = new AbortController();
let visit = new AbortController();

async function start() {
  session.abort();
  visit.abort();
  const { signal } = (session = new AbortController());
  applyPreferences();
  try {
    enter(await read("me", { signal }), signal);
  } catch (error) {
    if (signal.aborted) return;
    if (error.status !== 401) return fill(document.body, h("main.gate", trouble(error, start)));
    const refused = Boolean(recall("key"));
    remember("key", null);
    document.title = "callsheet";
    fill(document.body, signInPage(refused, start)).querySelector("input").focus();
  }
}

function enter(me, signal) {
  const main = h("main", { tabindex: -1 });
  const skip = button(".skip", t("Skip to the page"), () => main.focus());
  fill(document.body, h("div.shell", skip, sidebar(me, start, signal), main), toasts);
  news.addEventListener("unauthorized", start, { signal });
  addEventListener("hashchange", () => show(main, me), { signal });
  show(main, me);
}

async function show(main, me) {
  visit.abort();
  const { signal } = (visit = new AbortController());
  const [, name, id, query] = /^#?\/?([^/?]*)\/?([^?]*)\??(.*)/.exec(location.hash);
  const section = name || "chat";
  const focused = document.activeElement?.id;
  mark(section);
  main.inert = true;
  const slow = setTimeout(
    () => signal.aborted || fill(main, skeleton()),
    main.firstChild ? 200 : 0,
  );
  let page;
  try {
    const open =
      PAGES.get(section) ?? (() => trouble({ status: 404, message: t("There is no such page.") }));
    page = await open({
      me,
      signal,
      id: decodeURIComponent(id),
      query: Object.fromEntries(new URLSearchParams(query)),
    });
  } catch (error) {
    page = trouble(error, () => show(main, me));
  }
  clearTimeout(slow);
  if (signal.aborted) return;
  fill(main, page).scrollTop = 0;
  main.inert = false;
  const start = matchMedia("(pointer: fine)").matches && main.querySelector("[data-focus]");
  (document.getElementById(focused) || start || main).focus({ preventScroll: true });
}

function mark(section) {
  for (const link of document.querySelectorAll(".sidebar nav a")) {
    link.ariaCurrent = link.hash === `#/${section}` ? "page" : null;
    if (link.ariaCurrent)
      document.title = `${link.querySelector(".label").textContent} · callsheet`;
  }
}

const skeleton = () =>
  h(
    "div.page.skeleton",
    { role: "status", "aria-label": t("Loading") },
    h("i"),
    h("i"),
    h("i"),
    h("i"),
  );

function trouble(error, retry) {
  if (error.status === 404)
    return empty(
      "search",
      t("Not found"),
      error.message,
      h("a.button", { href: "#/runs" }, t("All runs")),
    );
  return empty(
    "circle-alert",
    t("That didn't work"),
    error.message,
    button("", [icon("rotate-cw"), t("Try again")], retry),
  );
}

start();
