// A conversation. Its runs go on in the background, so leaving or reloading loses nothing.

import { listRuns, read, readRun, request } from "../api.js";
import { h, icon } from "../dom.js";
import { t } from "../language.js";
import { poll } from "../live.js";
import { button, chatLink, complain, empty, isSend } from "../widgets.js";
import { threadList } from "./threads.js";
import { Turn } from "./turn.js";

const PAGE = 20;
const randomName = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);

export async function chatPage({ me, id, signal }) {
  const thread = id || `chat-${randomName()}`;
  const threads = threadList({ me, signal, current: thread });
  const turns = [];
  const chat = { me, signal, changed, drop };
  const running = () => turns.filter(({ run }) => run.status === "running");
  const stop = () => Promise.all(running().map((turn) => turn.stop()));
  const box = composer(ask, stop);
  const welcome = empty(
    "message-square",
    t("Ask the agent"),
    t("Its calls appear as they run, and anything that needs approval waits for it."),
    !id && toolNames(signal),
  );
  const log = h("div.turns");
  const earlier = button(".quiet.small", t("Earlier messages"), loadEarlier, { hidden: true });
  const scroller = followingScroller(h("div.transcript", welcome, earlier, log), signal);
  let before = null;
  let attempt = null; // Sending the same text again after a lost reply must not start a second run.

  function draw() {
    welcome.hidden = turns.length > 0;
    box.setBusy(running().length > 0);
  }

  function changed() {
    draw();
    threads.refresh().catch(() => {}); // The turn itself tells of a lost server.
  }

  function drop(turn) {
    if (turns.includes(turn)) turns.splice(turns.indexOf(turn), 1);
    turn.node.remove();
    changed();
  }

  async function loadEarlier() {
    const page = await listRuns({ caller: me.id, thread, before, limit: PAGE }, signal);
    const runs = await Promise.all(page.runs.map((run) => readRun(run.id, signal)));
    const older = runs.reverse().map((run) => new Turn(run, chat));
    turns.unshift(...older);
    log.prepend(...older.map(({ node }) => node));
    before = page.next;
    earlier.hidden = !before;
  }

  async function ask(question) {
    if (attempt?.question !== question) attempt = { question, key: randomName() };
    const turn = Turn.asking(question, chat);
    turns.push(turn);
    log.append(turn.node);
    history.replaceState(null, "", chatLink(thread));
    draw();
    scroller.toEnd();
    try {
      const body = { question, thread, stream: true, background: true };
      const response = await request("agent", {
        body,
        signal,
        headers: { "Idempotency-Key": attempt.key },
      });
      await turn.begin(response);
      attempt = null;
    } catch (error) {
      drop(turn);
      throw error;
    }
  }

  await Promise.all([threads.refresh(), id && loadEarlier()]);
  draw();
  // Someone else may decide a call that waits here.
  poll(
    () =>
      Promise.all(
        turns
          .filter(({ run }) => ["waiting", "running"].includes(run.status))
          .map((turn) => turn.refresh()),
      ),
    signal,
  );
  const toggle = button(
    ".quiet.small.thread-toggle",
    [icon("list"), t("Threads")],
    () => {
      toggle.ariaExpanded = String(page.classList.toggle("listing"));
    },
    { "aria-expanded": "false" },
  );
  const page = h(
    "div.chat",
    toggle,
    threads.node,
    h("section.conversation", scroller.node, box.node),
  );
  return page;
}

/** What there is to ask about. The chat doesn't wait for it, and works without it. */
function toolNames(signal) {
  const node = h("div.tool-names");
  const name = (tool) => h("a", { href: "#/tools", title: tool.description }, h("code", tool.name));
  read("tools", { signal }).then(
    ({ tools }) => node.append(...tools.slice(0, 6).map(name)),
    () => {},
  );
  return node;
}

function composer(ask, stop) {
  async function submit() {
    const question = text.value.trim();
    if (!question || send.hidden) return;
    text.value = "";
    await ask(question).catch((error) => {
      text.value ||= question;
      complain(error);
    });
  }

  function onkeydown(event) {
    if (!isSend(event)) return;
    event.preventDefault();
    submit();
  }

  const text = h("textarea", {
    rows: 1,
    placeholder: t("Ask a question"),
    "aria-label": t("Question"),
    "data-focus": true,
    onkeydown,
  });
  const send = button(".primary.square", icon("arrow-up"), submit, {
    "aria-label": t("Send"),
    title: t("Send"),
  });
  const halt = button(".strong", [icon("square"), t("Stop")], () =>
    stop().then(() => text.focus()),
  );
  const hint = h("p.hint", t("Enter sends. Shift + Enter starts a new line."));
  function setBusy(busy) {
    [send.hidden, halt.hidden] = [busy, !busy];
    if (!busy) halt.ariaDisabled = null; // It may be waiting for a run that never began.
  }
  return { node: h("div.composer", h("div.box", text, send, halt), hint), setBusy };
}

/** Keeps the end of `content` in view as it grows, unless the reader has scrolled up. */
function followingScroller(content, signal) {
  let pinned = true;
  let top = 0;
  const onscroll = () => {
    const atEnd = node.scrollHeight - node.scrollTop - node.clientHeight < 24;
    pinned = atEnd || (pinned && node.scrollTop >= top);
    top = node.scrollTop;
  };
  const onclick = ({ target }) => target.closest("summary") && (pinned = false);
  const node = h("div.scroller", { tabindex: -1, onscroll, onclick }, content);
  const toEnd = () => {
    pinned = true;
    node.scrollTop = node.scrollHeight;
  };
  const observer = new ResizeObserver(() => pinned && toEnd());
  observer.observe(content);
  signal.addEventListener("abort", () => observer.disconnect());
  return { node, toEnd };
}
