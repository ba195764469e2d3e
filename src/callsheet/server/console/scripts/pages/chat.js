// A conversation: the thread's runs, and the questions that the server has not yet confirmed.

import { now } from "../api.js";
import { AttachButton, Attached, savedFiles, saveFiles } from "../files.js";
import { questionOf } from "../calls.js";
import { t } from "../language.js";
import { answer, ask, isAnswering, isAsked, randomName, stop, unconfirmed, withdraw } from "../outbox.js";
import { isBeingStopped } from "../outcomes.js";
import { useDraft } from "../saved.js";
import { owns, session } from "../session.js";
import { useLingering } from "../steady.js";
import { useCopy, useList, useRuns } from "../store.js";
import { h, icon, useRef, useState } from "../view.js";
import { button, chatLink, empty, isSend, missing } from "../widgets.js";
import { Scroller } from "./scroller.js";
import { Threads } from "./threads.js";
import { Turn, unconfirmedTurn } from "./turn.js";

const PAGE = 20;

export function ChatPage({ thread }) {
  const [listing, setListing] = useState(false); // A narrow screen shows the threads or the chat.
  return h(
    `div.chat${listing ? ".listing" : ""}`,
    button(".quiet.small.thread-toggle", [icon("list"), t("Threads")], () => setListing(!listing), {
      "aria-expanded": String(listing),
    }),
    h(Threads, { current: thread, onChoose: () => setListing(false) }),
    thread ? h(Conversation, { key: thread, thread }) : h(NewConversation),
  );
}

function NewConversation() {
  function send(question, files) {
    const thread = `chat-${randomName().slice(0, 13)}`;
    history.replaceState(null, "", chatLink(thread));
    ask(thread, question, files);
  }
  return h(
    "section.conversation",
    h("div.scroller", h("div.transcript", welcome(h(ToolNames)))),
    h(Composer, { thread: "", send }),
  );
}

function Conversation({ thread }) {
  const list = useList("runs", { caller: session.me.id, thread, limit: PAGE });
  const intents = unconfirmed().filter((intent) => intent.thread === thread);
  const [sent, setSent] = useState(0);
  const copies = useRuns(useTurns(list.items.filter(owns), intents), list.items);
  // A question that was stopped may have found no place in the thread, and is back in its box.
  const shown = [...copies].filter(([, { data }]) => !data || data.thread === thread);
  const runs = shown.map(([, { data }]) => data).filter(Boolean);
  const unopened = intents.filter(({ run }) => !copies.get(run)?.data);
  const running = runs.filter((run) => run.status === "running" || isAnswering(run));

  function send(question, files) {
    const last = runs.at(-1);
    const asked = files.length === 0 && questionOf(last);
    if (asked?.opening?.id && !isAsked("decide", last.id)) answer(last, asked, thread, question);
    else ask(thread, question, files);
    setSent(sent + 1);
  }

  // While a question of ours is queued, Stop is for that one, and not for another tab's turn.
  const halt = () => (intents.length ? intents.forEach(withdraw) : running.forEach(stop));
  const stopping = intents.length
    ? intents.every(({ kind }) => kind === "stop")
    : running.every(isBeingStopped);

  function withoutTurns() {
    const unread = [list.copy, ...copies.values()].find(
      (one) => !one.data && one.error?.type !== "not_found",
    );
    return unread ? missing(unread) : welcome();
  }

  const turns = h(
    "div.turns",
    shown.map(([id, copy]) => h(Turn, { key: id, copy })),
    unopened.map((intent) => unconfirmedTurn(intent, running.length > 0)),
  );
  const busy = running.length > 0 || intents.length > 0;
  return h(
    "section.conversation",
    h(
      Scroller,
      { sent },
      h(
        "div.transcript",
        list.showMore && button(".quiet.small.earlier", t("Earlier messages"), list.showMore),
        runs.length || unopened.length ? turns : withoutTurns(),
      ),
    ),
    h(Composer, { thread, send, halt, busy, stopping }),
  );
}

/** The ids of the turns to show, oldest first. One that was shown stays when it leaves the list. */
function useTurns(listed, intents) {
  const positions = useRef(new Map()).current;
  for (const { run } of intents) if (run && !positions.has(run)) positions.set(run, now());
  for (const { id, opened } of listed) positions.set(id, Number(opened));
  return [...positions.keys()].sort((a, b) => positions.get(a) - positions.get(b));
}

const welcome = (extra) =>
  empty(
    "message-square",
    t("Ask the agent"),
    t("Its calls appear as they run, and anything that needs approval waits for it."),
    extra,
  );

/** What there is to ask about. The chat doesn't wait for it, and works without it. */
function ToolNames() {
  const tools = useCopy("tools", () => Infinity).data?.tools ?? [];
  const name = (tool) => h("a", { href: "#/tools", title: tool.description }, h("code", tool.name));
  return h("div.tool-names", tools.slice(0, 6).map(name));
}

function Composer({ thread, send, halt, busy, stopping }) {
  const place = `question ${thread}`;
  const [text, setText] = useDraft(place);
  const box = useRef();
  const wasBusy = useLingering(Boolean(busy)); // Send takes the place of Stop, under the pointer.

  function submit() {
    box.current.focus();
    const question = box.current.value.trim(); // The last keys may not have been drawn yet.
    if (!question || busy) return;
    box.current.value = "";
    setText("");
    const files = savedFiles(place);
    saveFiles(place, []);
    send(question, files);
  }

  function onKeyDown(event) {
    if (!isSend(event)) return;
    event.preventDefault();
    submit();
  }

  function onStop() {
    box.current.focus();
    if (!stopping) halt();
  }

  const field = h("textarea", {
    ref: box,
    rows: 1,
    value: text,
    placeholder: t("Ask a question"),
    "aria-label": t("Question"),
    "data-focus": true,
    onInput: ({ target }) => setText(target.value),
    onKeyDown,
  });
  const action = busy
    ? button(".strong", [icon("square"), t("Stop")], onStop, {
        key: "stop",
        "aria-disabled": stopping || null,
      })
    : button(".primary.square", icon("arrow-up"), () => wasBusy || submit(), {
        key: "send",
        "aria-disabled": wasBusy || null,
        "aria-label": t("Send"),
        title: t("Send"),
      });
  return h(
    "div.composer",
    h(Attached, { place }),
    h("div.box", field, h(AttachButton, { place }), action),
    h("p.hint", t("Enter sends. Shift + Enter starts a new line.")),
  );
}
