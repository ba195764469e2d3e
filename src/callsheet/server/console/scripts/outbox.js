// What a person has asked for: a question, a Stop, a decision or a Resume. Each such intent is
// saved in the tab first, and is tried until the run itself shows what became of it. The answer to
// a request is never taken as proof, since it may be lost, or be about another person's decision.

import { ApiError, pause, query, read, readEvents, readText, runPath } from "./api.js";
import { callOf, isStopping, openingOf, settlementOf } from "./calls.js";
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
 * why its last try failed. One that ended otherwise than was asked stays, with its `upset`, until
 * the person dismisses it.
 */
let intents = parse(tab.get("outbox") ?? "[]");
const couriers = new Map(); // by an intent's key, what ends its present try
// A Stop must not wait long on a dead connection. A cancel is also answered only once the tool that
// is under way has ended, and the run shows sooner that it was heard.
const HASTY = { patience: 3 };
const UPLOAD_SECONDS = 60; // as long as the server waits for a body

export const randomName = () =>
  [...crypto.getRandomValues(new BigUint64Array(2))].map((part) => part.toString(36)).join("");

export const unconfirmed = () => intents.filter(({ upset }) => !upset);
export const isAsked = (kind, id) =>
  unconfirmed().some((intent) => intent.kind === kind && intent.run === id);
export const upsets = () => intents.filter(({ upset }) => upset);

/** `files` are as `savedFiles` gives them. */
export function ask(thread, question, files) {
  const key = randomName();
  saveFiles(key, files);
  add({ kind: "ask", thread, question, key, hasFiles: files.length > 0 });
}

/** `decisions` is a body for `/resume`. `opening` is the card as the person saw it. */
export function decide(run, call, opening, choice, decisions) {
  add({ kind: "decide", run: run.id, call: call.id, opening, choice, decisions });
}

/** A chat message for a run's open question. If it is no answer to that, it begins a new turn. */
export function answer(run, { call, opening }, thread, question) {
  const decisions = { said: { [opening.id]: question } };
  const choice = "results";
  const message = { thread, question };
  add({ kind: "decide", run: run.id, call: call.id, opening, choice, decisions, message });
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
  if (!intent.run) giveBack(intent);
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

function giveBack(intent) {
  restore(intent);
  dismiss(intent);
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
      } else {
        if (intent.kind === "ask") restore(intent);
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
async function checkPerson() {
  if (!tab.get("key")) meet(await read("me"));
  if (!session.me) throw new ApiError(0);
}

/** Send a request. An error that names a run is about how that run ended, so the server heard. */
async function post(path, body, options) {
  await checkPerson();
  await readText(path, { body, ...options }).catch((error) => {
    if (!error.run) throw error;
  });
}

const keyed = ({ key }) => ({ "Idempotency-Key": key });

async function goOn(id, decisions) {
  // A Stop that was pressed while this was stuck is the later word, so it must arrive first.
  while (isAsked("stop", id)) await pause(0.1);
  await post(`${runPath(id)}/resume`, { ...decisions, background: true });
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

const DELETED = { why: "deleted" };

// One try for each kind. It gives nothing if the intent was carried out, and otherwise the upset.
// Most read the run before they send, since a repeated request continues a run that has stopped.
const KINDS = {
  async ask(intent, attempt) {
    const { signal } = attempt;
    const { question, thread } = intent;
    const headers = keyed(intent);
    if (!intent.run) {
      const named = await read("agent/id", { headers, signal });
      intent.run = named.run_id;
      save();
    } else {
      if (await readRun(intent.run)) return;
      await awaitTurn(intent, signal);
    }
    const files = savedFiles(intent.key).map(({ name, data }) => ({ name, data }));
    if (intent.hasFiles && !files.length) {
      const message = t("The files were lost when the page was reloaded. Attach them again.");
      throw new ApiError(400, { type: "invalid_request", message });
    }
    const body = { question, files, thread, stream: true, background: true, resume: false };
    await checkPerson();
    const upload = intent.hasFiles ? UPLOAD_SECONDS : 0;
    const events = readEvents("agent", { body, headers, signal, upload });
    await events.next(); // The first event comes once the run is stored.
    offerStream(intent.run, events, attempt);
    return (await readRun(intent.run)) ? undefined : DELETED;
  },

  async stop(intent) {
    const { question } = intent;
    const [path, body] = question ? ["agent", { question }] : [runPath(intent.run), {}];
    const sending = post(`${path}/cancel`, body, { ...HASTY, headers: keyed(intent) });
    const failure = await sending.catch((error) => error);
    if (failure && !failure.passing) throw failure;
    const run = await readRun(intent.run, HASTY);
    if (run?.status === "done") return { why: "finished" };
    if (run ? isStopping(run) || ["cancelled", "failed"].includes(run.status) : !failure) return;
    throw failure ?? new ApiError(0);
  },

  async resume(intent) {
    const run = await readRun(intent.run);
    if (!run) return DELETED;
    if (run.steps.slice(intent.steps).some(({ why }) => why === "resumed")) return;
    await goOn(run.id, {});
    await readRun(run.id);
  },

  async decide(intent) {
    const { opening, choice } = intent;
    const look = async () => {
      const run = await readRun(intent.run);
      const call = run && callOf(run, intent.call);
      return { call, open: call && openingOf(run, call), run };
    };
    const isAsSeen = ({ open }) => open?.since === opening.since && open.why === opening.why;
    let found = await look();
    if (isAsSeen(found)) {
      const failure = await goOn(intent.run, intent.decisions).catch((error) => error);
      found = await look();
      const isNoAnswer = intent.message && failure?.type === "invalid_request";
      if (isNoAnswer) return ask(intent.message.thread, intent.message.question, []);
      if (isAsSeen(found)) throw failure ?? new ApiError(0);
    }
    const { run, call, open } = found;
    if (!call) return DELETED;
    const settled = settlementOf(run, call, opening);
    // An edit that changes nothing is stored as an approval.
    const isSame = (other) => other === choice || (choice === "edit" && other === "approve");
    if (settled?.by === session.me.id && isSame(settled.choice)) return;
    return { why: open && !settled ? "changed" : "late" };
  },
};
