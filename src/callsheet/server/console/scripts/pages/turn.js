// One question and its answer in the chat. It is drawn from events while the run goes on,
// and from the run's steps once it has stopped.

import { cancel, rereadRun } from "../api.js";
import { answerOf, argumentsOf, callDetails, endNotice, stateOf } from "../calls.js";
import { decisionEntry, needsPerson } from "../decision.js";
import { fold, h, icon, sync } from "../dom.js";
import { argumentLine, inPieces, reveal } from "../exact.js";
import { duration, number, t } from "../language.js";
import { follow, inTurn } from "../live.js";
import { markdown } from "../markdown.js";
import { complain, lookOf, runLink, tag } from "../widgets.js";

export class Turn {
  #parts = []; // {type: "text" | "reasoning", text} or {type: "call", call, progress}
  #settled = 0; // how many parts a `reset` leaves
  #following = false;
  #offline = false;
  #frame = null;
  #named = Promise.withResolvers();
  #reply = h("div.reply", { "aria-live": "polite" });

  /** `chat` has `me`, `signal`, `drop`, and `changed`, for when the run starts or stops. */
  constructor(run, chat) {
    this.chat = chat;
    this.node = h("article.turn", h("p.said", inPieces(run.question)), this.#reply);
    this.#show(run);
  }

  static asking(question, chat) {
    return new Turn({ question, status: "running", steps: [], calls: [] }, chat);
  }

  refresh = inTurn(async () => {
    if (this.#following || !this.run.id) return;
    const run = await rereadRun(this.run.id, this.chat.signal);
    if (!run) return this.chat.drop(this);
    if (run.status !== "running" && run.steps.length === this.run.steps.length) return;
    this.#show(run);
    this.chat.changed();
  });

  /** Follow the stream that answers the question. This ends once the server has named the run. */
  async begin(response) {
    const following = this.#follow(response);
    await Promise.race([this.#named.promise, following]);
    following.catch(complain);
  }

  /** Stop may be pressed before the server has named the run. */
  async stop() {
    await cancel(this.run.id ?? (await this.#named.promise));
  }

  /** Show the run's events until it stops. `response` is the stream that began it, if we did. */
  async #follow(response) {
    this.#following = true;
    try {
      for await (const event of follow({ id: this.run.id, response, signal: this.chat.signal })) {
        this.#hear(event);
        this.#frame ??= requestAnimationFrame(() => this.#draw());
      }
    } finally {
      this.#following = false;
    }
    await this.refresh();
  }

  #show(run) {
    this.run = run;
    this.#parts = partsOf(run);
    this.#settled = 0;
    this.#draw();
    if (run.id && run.status === "running") this.#follow().catch(complain);
  }

  #hear(event) {
    const { type } = event;
    const parts = this.#parts;
    const partOf = (id) => parts.find(({ call }) => call?.id === id);
    this.#offline = type === "offline";
    if (type === "run") {
      this.run.id = event.id;
      this.#named.resolve(event.id);
      this.chat.changed();
    } else if (type === "reset") {
      parts.length = this.#settled;
    } else if (type === "text" || type === "reasoning") {
      if (parts.at(-1)?.type === type) parts.at(-1).text += event.text;
      else parts.push({ type, text: event.text });
    } else if (type === "call" || type === "result") {
      if (partOf(event.call.id)) partOf(event.call.id).call = event.call;
      else parts.push({ type: "call", call: event.call });
      if (type === "result") this.#settled = parts.length;
    } else if (type === "progress" && partOf(event.call_id)) {
      partOf(event.call_id).progress = [
        event.message,
        event.total && `${event.done ?? 0}/${event.total}`,
      ]
        .filter(Boolean)
        .join(" ");
    }
  }

  #draw() {
    this.#frame = null;
    const { run, refresh } = this;
    const { me } = this.chat;
    const running = run.status === "running";
    const entries = this.#parts.flatMap(({ type, text, call, progress }, at) => {
      if (type === "text") return [[at, text, () => markdown(text)]];
      if (type === "reasoning") return [[`thought ${at}`, text, () => thought(text)]];
      if (type === "answer") return [["answer", 0, () => answerOf(run)]];
      const line = [
        call.id,
        [stateOf(run, call), progress].join(),
        () => callLine(run, call, progress),
      ];
      if (running || !needsPerson(run, call)) return [line];
      return [call.outcome && line, decisionEntry(run, call, { me, refresh })];
    });
    const end = !running && endNotice(run, me, refresh);
    const working = () =>
      h("p.working", icon("loader-circle"), this.#offline ? t("Reconnecting…") : t("Working…"));
    this.#reply.ariaBusy = String(running);
    sync(this.#reply, [
      ...entries,
      end && ["end", run.steps.length, () => end],
      running ? ["working", this.#offline, working] : ["foot", run.steps.length, () => foot(run)],
    ]);
  }
}

function partsOf(run) {
  const calls = new Map(run.calls.map((call) => [call.id, call]));
  const parts = run.steps.flatMap(({ kind, reply }, at) => {
    if (kind !== "replied" || run.steps[at + 1]?.why === "correction") return [];
    const said = ["reasoning", "text"]
      .filter((type) => reply[type].trim())
      .map((type) => ({ type, text: reply[type] }));
    return [...said, ...reply.calls.map(({ id }) => ({ type: "call", call: calls.get(id) }))];
  });
  if (run.status !== "done" || !run.steps[0].output) return parts;
  return [...parts.filter(({ type }) => type !== "text"), { type: "answer" }];
}

const thought = (text) =>
  fold(".aside", [icon("chevron-right"), t("Reasoning")], () => h("p.thought", text));

function callLine(run, call, progress) {
  const state = stateOf(run, call);
  const { label, tone, symbol } = lookOf(state);
  const note = { ok: duration(call.seconds), running: progress ?? label }[state];
  const summary = [
    h(`span.dot.${tone}`, icon(symbol)),
    h("code", reveal(call.name)),
    argumentLine(argumentsOf(run, call)),
    note ? h("span.took", note) : tag(label, tone),
  ];
  return fold(".call", summary, () => callDetails(run, call));
}

function foot({ id, usage }) {
  const count = number(usage.input_tokens + usage.output_tokens);
  return h(
    "p.foot",
    h("a", { href: runLink(id) }, t("View run")),
    " · ",
    t("{count} tokens", { count }),
  );
}
