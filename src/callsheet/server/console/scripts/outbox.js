// What a person has asked for: a question, a Stop, a decision or a Resume. Each such intent is
// saved in the tab first, and is tried until the run itself shows what became of it. The answer to
// a request is never taken as proof, since it may be lost, or be about another decision.
// A decision is stored with its intent's key as `ref`, and only that shows it to be the one made.

import { ApiError, now, pause, query, read, readEvents, readText, runPath } from "./api.js";
import { callOf, hasEndedEarly, isStopping, openingOf, settlementOf } from "./calls.js";
import { savedFiles, saveFiles } from "./files.js";
import { parse, stringify } from "./json.js";
import { t } from "./language.js";
import { restoreDraft, tab } from "./saved.js";
import { meet, owns, session } from "./session.js";
import { readRun, refreshAll } from "./store.js";
import { offerStream } from "./stream.js";
import { redraw } from "./view.js";

/**
 * Each has a `kind`, a `key` of its own, and the id of its `run` once that is known. `trouble` is
 * why its last try failed, and `sent` is when it first may have reached the server. One that ended
 * otherwise than was asked stays, with its `upset`, until the person dismisses it.
 */
let intents = parse(tab.get("outbox") ?? "[]");
const couriers = new Map(); // by an intent's key, what ends its present try
// A Stop must not wait long on a dead connection. A cancel is also answered only once the tool that
// is under way has ended, and the run shows sooner that it was heard.
const HASTY = { patience: 3 };
const UPLOAD_SECONDS = 60; // as long as the server waits for a body
const STOP_BYTES = 100_000; // A Stop that had to upload more files than this could not overtake.
const RESEND_SECONDS = 23 * 3600; // The server remembers the key of a deleted run for a day.

export const randomName = () =>
  [...crypto.getRandomValues(new BigUint64Array(2))].map((part) => part.toString(36)).join("");

export const unconfirmed = () => intents.filter(({ upset }) => !upset);
export const isAsked = (kind, id) =>
  unconfirmed().some((intent) => intent.kind === kind && intent.run === id);
export const isAnswering = ({ id }) => unconfirmed().some(({ run, message }) => message && run === id);
export const upsets = () => intents.filter(({ upset }) => upset);

/** `files` are as `savedFiles` gives them. */
export function ask(thread, question, files) {
  const key = randomName();
  saveFiles(key, files);
  add({ kind: "ask", thread, question, key, hasFiles: files.length > 0 });
}

/** `decisions` is a body for `/resume`. `opening` is the card as the person saw it. */
export function decide(run, call, opening, decisions) {
  add({ kind: "decide", run: run.id, call: call.id, opening, decisions });
}

/** A chat message for a run's open question. If it is no answer to that, it begins a new turn. */
export function answer(run, { call, opening }, thread, question) {
  const decisions = { said: { [opening.id]: question } };
  const message = { thread, question };
  add({ kind: "decide", run: run.id, call: call.id, opening, decisions, message });
}

export function resume(run) {
  add({ kind: "resume", run: run.id, steps: run.steps.length });
}

export function stop(run) {
  add({ kind: "stop", run: run.id });
}

/** Stop a question that the server has not confirmed. It is never sent again after this. */
export function withdraw(intent) {
  intent.kind = "stop";
  if (!intent.sent) {
    restore(intent);
    dismiss(intent);
  }
  save();
  couriers.get(intent.key)?.abort();
}

export function dismiss(intent) {
  intents = intents.filter((other) => other !== intent);
  saveFiles(intent.key, []);
  save();
}

/** Take up what was unconfirmed when the tab was reloaded or asked for a key. */
export function deliverAll() {
  for (const intent of unconfirmed()) if (!couriers.has(intent.key)) deliver(intent);
}

function add(intent) {
  intents.push({ key: randomName(), ...intent });
  save();
  deliverAll();
}

function save() {
  tab.set("outbox", stringify(intents));
  redraw();
}

function restore({ thread, question, key }) {
  const place = `question ${thread}`;
  restoreDraft(place, question);
  saveFiles(place, [...savedFiles(key), ...savedFiles(place)]);
}

async function deliver(intent) {
  for (let failures = 0; session.me && unconfirmed().includes(intent); failures += 1) {
    const attempt = new AbortController();
    const { signal } = attempt;
    couriers.set(intent.key, attempt);
    // A withdrawal must not wait for a try that hangs, so that try is left behind.
    const overtaken = new Promise((resolve) => (signal.onabort = resolve));
    try {
      const upset = await Promise.race([KINDS[intent.kind](intent, attempt), overtaken]);
      if (!signal.aborted) end(intent, upset);
    } catch (error) {
      if (error.passing !== false) {
        intent.trouble = error.message;
        save();
        await Promise.race([pause(failures < 8 ? 0.25 : 2), overtaken]);
      } else if (error.type === "deleted") {
        end(intent, UNSURE);
      } else {
        if (intent.question) restore(intent);
        end(intent, { why: "refused", message: error.message });
      }
    }
  }
  couriers.delete(intent.key);
}

function end(intent, upset) {
  const { thread, question } = intent.message ?? {};
  if (upset && question) restoreDraft(`question ${thread}`, question);
  intent.upset = upset;
  if (upset) save();
  else dismiss(intent);
  refreshAll();
}

/** Nothing is sent in another's name. With no key, a host's cookie names us, and that can change. */
async function beginSending(intent, patience) {
  if (!tab.get("key")) meet(await read("me", { patience }));
  if (!session.me) throw new ApiError(0);
  intent.sent ??= now();
  save();
}

/** Send a request. An error that names a run is about how that run ended, so the server heard. */
async function post(intent, path, body, options = {}) {
  await beginSending(intent, options.patience);
  await readText(path, { body, ...options }).catch((error) => {
    if (!error.run) throw error;
  });
}

const keyed = ({ key }) => ({ "Idempotency-Key": key });

/** A Stop that was pressed while the intent was stuck is the later word, so it must arrive first. */
async function yieldToStop({ run }) {
  while (isAsked("stop", run)) await pause(0.1);
}

async function goOn(intent, decisions) {
  await yieldToStop(intent);
  await post(intent, `${runPath(intent.run)}/resume`, { ...decisions, background: true });
}

/** A question's body for `agent`, or undefined if its files did not survive a reload. */
function bodyOf({ question, thread, key, hasFiles }) {
  const files = savedFiles(key).map(({ name, data }) => ({ name, data }));
  if (hasFiles && !files.length) return undefined;
  return { question, files, thread, stream: true, background: true, resume: false };
}

/** What a Stop says of the question that it overtakes. Only a whole one may join its thread. */
function withdrawalOf(intent) {
  const bytes = savedFiles(intent.key).reduce((sum, { size }) => sum + size, 0);
  return (bytes <= STOP_BYTES && bodyOf(intent)) || { question: intent.question };
}

/** The server is silent while a question is queued. Sending it again would only queue it twice. */
async function awaitTurn(intent, signal) {
  const running = query({ caller: session.me.id, thread: intent.thread, status: "running" });
  const isAhead = (run) => owns(run) && run.id !== intent.run;
  while ((await read(`runs?${running}`, { signal })).runs.some(isAhead)) {
    intent.trouble = null;
    save();
    await pause(1);
  }
}

const UNSURE = { why: "unsure" }; // It may have been carried out, and no run is there to tell.
const withoutRun = ({ sent }) => (sent ? UNSURE : { why: "deleted" });
const isTooOld = ({ sent }) => Boolean(sent) && now() - sent > RESEND_SECONDS;

// One try for each kind. It gives nothing if the intent was carried out, and otherwise the upset.
// Most read the run before they send, since a repeated request continues a run that has stopped.
const KINDS = {
  async ask(intent, attempt) {
    const { signal } = attempt;
    const headers = keyed(intent);
    if (!intent.run) {
      const named = await read("agent/id", { headers, signal });
      intent.run = named.run_id;
      save();
    } else {
      if (await readRun(intent.run)) return;
      if (isTooOld(intent)) return UNSURE;
      await awaitTurn(intent, signal);
    }
    const body = bodyOf(intent);
    if (!body) {
      if (await readRun(intent.run)) return;
      // The person is about to ask again, so a try that is still on its way must start nothing.
      if (intent.sent) await post(intent, "agent/cancel", withdrawalOf(intent), { headers });
      const message = t("The files were lost when the page was reloaded. Attach them again.");
      throw new ApiError(400, { type: "invalid_request", message });
    }
    await beginSending(intent);
    const upload = intent.hasFiles ? UPLOAD_SECONDS : 0;
    const events = readEvents("agent", { body, headers, signal, upload });
    await events.next(); // The first event comes once the run is stored.
    offerStream(intent.run, events, attempt);
    return (await readRun(intent.run)) ? undefined : UNSURE;
  },

  async stop(intent) {
    const { question } = intent;
    if (isTooOld(intent) && !(await readRun(intent.run))) return UNSURE;
    const [path, body] = question ? ["agent", withdrawalOf(intent)] : [runPath(intent.run), {}];
    const sending = post(intent, `${path}/cancel`, body, { ...HASTY, headers: keyed(intent) });
    const failure = await sending.catch((error) => error);
    if (failure?.type === "not_found") return UNSURE;
    if (failure && !failure.passing) throw failure;
    const run = await readRun(intent.run, HASTY);
    if (!run && !failure) return UNSURE;
    if (run?.status === "done") return { why: "finished" };
    if (!run || !(isStopping(run) || hasEndedEarly(run))) throw failure ?? new ApiError(0);
    if (question && !run.thread) restore(intent);
  },

  async resume(intent) {
    const run = await readRun(intent.run);
    if (!run) return withoutRun(intent);
    if (run.steps.slice(intent.steps).some(({ why }) => why === "resumed")) return;
    await goOn(intent, {});
    await readRun(run.id);
  },

  async decide(intent) {
    const { opening, message, key: ref } = intent;
    const look = async () => {
      const run = await readRun(intent.run);
      const call = run && callOf(run, intent.call);
      return { call, open: call && openingOf(run, call), run };
    };
    const isAsSeen = ({ open }) => open?.since === opening.since && open.why === opening.why;
    let found = await look();
    if (isAsSeen(found)) {
      const failure = await goOn(intent, { ...intent.decisions, ref }).catch((error) => error);
      await yieldToStop(intent);
      found = await look();
      if (isAsSeen(found)) {
        const isNoAnswer = message && failure?.type === "invalid_request";
        if (!isNoAnswer) throw failure ?? new ApiError(0);
        // A copy of this tab comes to the same key, so the two begin one turn.
        return add({ kind: "ask", ...message, key: `${ref}-turn` });
      }
    }
    const { run, call, open } = found;
    if (!call) return withoutRun(intent);
    const settled = settlementOf(run, call, opening);
    if (settled?.ref === ref) return;
    return { why: open && !settled ? "changed" : "late" };
  },
};
