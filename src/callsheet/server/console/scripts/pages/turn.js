// One question and its answer in the chat: the run's steps, and after them what is still streaming.

import {
  argumentsOf,
  callOf,
  callsBelow,
  lastAskedAt,
  openingOf,
  secondsOf,
  stateOf,
} from "../calls.js";
import { deleted, placedCard, Question, useCarded } from "../decision.js";
import { argumentLine, inPieces, reveal } from "../exact.js";
import { askedFiles, downloads } from "../files.js";
import { duration, number, t } from "../language.js";
import { markdown } from "../markdown.js";
import {
  answerOf,
  callDetails,
  checkedTag,
  endNotice,
  isBeingStopped,
  useNow,
} from "../outcomes.js";
import { Place } from "../steady.js";
import { useStream } from "../stream.js";
import { fold, Fragment, h, icon } from "../view.js";
import { lookOf, runLink, tag, working } from "../widgets.js";

const QUIET_SECONDS = 10; // After so long, a model's silence is worth a word.

export function Turn({ copy }) {
  const run = copy.data;
  const live = useStream(copy);
  const carded = useCarded(run);
  if (!run) return copy.gone && h(Place, { holds: true }, deleted());
  const running = run.status === "running";
  const reply = h(
    "div.reply",
    { "aria-live": "polite", "aria-busy": String(running) },
    repliesOf(run, live).map((one) => replyView(run, one, carded, live)),
    run.status === "done" && run.steps[0].output && answerOf(run),
    downloads(run, run.files),
    endNotice(run),
    running ? h(Progress, { run, live }) : foot(run),
  );
  const asked = [h("p.said", inPieces(run.question)), downloads(run, askedFiles(run))];
  return h(Place, { holds: false }, h("article.turn", asked, reply));
}

/** A question that has no run yet. It is `queued` if an earlier turn is still running. */
export function unconfirmedTurn({ key, kind, question, trouble }, queued) {
  const sending = queued ? t("Waiting for the earlier turn…") : t("Sending…");
  const state =
    kind === "stop" ? t("Stopping…") : trouble && !queued ? t("Reconnecting…") : sending;
  return h(
    "article.turn",
    { key },
    h("p.said", inPieces(question)),
    h("div.reply", working(state)),
  );
}

/** The model's replies, stored or still streaming, without those that it was told to correct. */
function repliesOf({ steps }, live) {
  const stored = steps.filter(
    ({ kind, n }) => kind === "replied" && steps[n + 1]?.why !== "correction",
  );
  return [...stored.map(({ reply }) => reply), ...live.unstored];
}

function replyView(run, { reasoning, text, calls = [] }, carded, live) {
  const isTyped = run.status === "done" && run.steps[0].output;
  const callView = ({ id }) => {
    const call = callOf(run, id);
    if (call.held === "ask") return h(Question, { key: id, run, call });
    if (!carded.includes(id)) return callLine(run, call, live.progress[id]);
    // The line comes after the card, so that the card doesn't move when the line appears.
    return [
      placedCard(run, id),
      call.began && !openingOf(run, call) && callLine(run, call, live.progress[id]),
    ];
  };
  // Of a child's calls, the chat shows only those that need the user or have needed them.
  const needsUser = ({ id, held }) => held === "ask" || carded.includes(id);
  const withCardsBelow = (call) => [call, ...callsBelow(run, call).filter(needsUser)];
  return h(
    Fragment,
    reasoning.trim() && thought(reasoning),
    text.trim() && !isTyped && markdown(text),
    calls.flatMap(withCardsBelow).map(callView),
  );
}

const thought = (text) =>
  fold(".aside", [icon("chevron-right"), t("Reasoning")], () => h("p.thought", text));

function callLine(run, call, progress) {
  const state = stateOf(run, call);
  const { label, tone, symbol } = lookOf(state);
  const seconds = secondsOf(call);
  const note = { ok: seconds !== null && duration(seconds), running: progress ?? label }[state];
  const summary = [
    h(`span.dot.${tone}`, icon(symbol)),
    h("code", reveal(call.name)),
    argumentLine(argumentsOf(run, call)),
    checkedTag(run, call),
    note ? h("span.took", note) : tag(label, tone),
  ];
  return fold(".call", summary, () => callDetails(run, call));
}

function Progress({ run, live }) {
  const asked = lastAskedAt(run);
  const seconds = Math.floor(useNow(true) - Math.max(asked, live.heardAt));
  if (isBeingStopped(run)) return working(t("Stopping…"));
  if (live.lost) return working(t("Reconnecting…"));
  if (asked === null || seconds < QUIET_SECONDS) return working(t("Working…"));
  return working(
    t("The model has said nothing for {seconds} s. You can wait, or stop the run.", { seconds }),
  );
}

function foot(run) {
  const count = number(run.usage.input_tokens + run.usage.output_tokens);
  return h(
    "p.foot",
    h("a", { href: runLink(run.id) }, t("View run")),
    " · ",
    t("{count} tokens", { count }),
  );
}
