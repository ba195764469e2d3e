// The sentences that say what happened to a run or a call, and what to do about it.

import { hasEndedEarly, makerOf, stateOf, stepsOf } from "./calls.js";
import { membersOf } from "./json.js";
import { t } from "./language.js";

export const sentences = (...parts) => parts.filter(Boolean).join(" · ");

/** A caller's name, with its tenant if it has one. */
export const callerOf = ({ caller, tenant }) => (tenant ? `${caller} (${tenant})` : caller);

/** A child run, as a person is told of it. */
export function nameOf({ name, within }) {
  if (within.kind === "script") return t("Script");
  return name ? t("Agent {name}", { name }) : t("Agent");
}

/** Why a call waits. The server joins sentences, and those that we know are translated. */
export function whyOf({ why }) {
  const translate = (sentence) => {
    const confidence = /\d\.\d+/.exec(sentence)?.[0];
    return t(confidence ? sentence.replace(confidence, "{confidence}") : sentence, { confidence });
  };
  return why
    .split(/(?<=\.) /)
    .map(translate)
    .join(" ");
}

/** Each argument that an edit changed, as in `cents: 8000 → 4000`. */
function changesOf({ before, after }) {
  const old = new Map(membersOf(before));
  const changed = membersOf(after).filter(([name, value]) => old.get(name) !== value);
  return changed.map(([name, value]) => `${name}: ${old.get(name) ?? "–"} → ${value}`.slice(0, 200));
}

export function decidedBy({ approved, by, reason, result, edit, expired }) {
  const name = by ?? t("a program");
  if (expired) return t("Its time ran out");
  if (edit) return sentences(t("Edited and approved by {name}", { name }), ...changesOf(edit));
  if (result !== null) return t("Answered by {name}", { name });
  const decided = approved ? t("Approved by {name}", { name }) : t("Denied by {name}", { name });
  return sentences(decided, reason);
}

export const learnedBy = (late) =>
  late?.by ? t("Checked by {name}", { name: late.by }) : t("Learned later");

/** What a person is told whose decision, or answer to a question, was not the first. */
export const tooLate = ({ opening }) =>
  opening.kind === "ask" ? t("Your answer came too late") : t("Your decision came too late");

/** Who settled a call, what came of it, and whether its run then broke off. */
export function verdictOf(run, call) {
  const late = stepsOf(run, "late", call).at(-1);
  // A job's result is no decision, and must not hide who approved the call.
  const decided = stepsOf(run, "decided", call).findLast(({ outcome }) => !outcome);
  if (late) {
    const found = late.outcome === "ok" ? t("It happened") : t("It didn't happen");
    const note = late.by && late.text.replace(/^It (happened|did not happen)\.\s*/, "");
    return sentences(learnedBy(late), found, note);
  }
  const maker = makerOf(run, call);
  const ending = run.status === "failed" ? t("The run then failed.") : t("The run was stopped.");
  return sentences(
    decided && decidedBy(decided),
    call.held === "ask" && decided?.result?.slice(0, 200),
    decided?.approved !== false && fateOf(run, call),
    maker?.status === "failed" && t("{name} then failed.", { name: nameOf(maker) }),
    hasEndedEarly(run) && ending,
  );
}

function fateOf(run, call) {
  const fates = {
    ok: call.began && t("It ran."),
    running: call.began ? t("It is running.") : t("It is about to run."),
    failed: t("It ran, and failed."),
    unknown: t("It started, and its outcome is unknown."),
    skipped: t("It was skipped, and did not run."),
    waiting: call.held === "later" ? t("It is running.") : t("It waits for a new decision."),
  };
  const state = stateOf(run, call);
  return state in fates ? fates[state] : t("It did not run.");
}

/** A failed run's `[what happened, what to do]`, from its error. No provider's words are in it. */
export function failureOf({ type, message, retryable }, stoppedBy) {
  if (stoppedBy === "budget") return [t("The budget allows no more"), message];
  if (stoppedBy === "cost")
    return [t("The limit on cost was reached"), t("Ask again, with a smaller task.")];
  // Journals keep the provider's status only in the message, as in "(status 402)".
  const status = Number(/\(status (\d+)\)/.exec(message)?.[1] ?? 0);
  if (type === "auth" && !status)
    return [
      t("The model has no usable key"),
      t("Whoever runs this server must set the provider's API key. The server's log names it."),
    ];
  if (type === "provider") return providerFailure(status, retryable);
  if (type === "timeout" && !stoppedBy)
    return [t("The model did not answer in time"), t("Wait a little, then resume the run.")];
  const failures = {
    auth: [
      t("The provider refused its key"),
      t("Whoever runs this server must check the provider's API key, and what it may use."),
    ],
    context: [
      t("The conversation is too long for the model"),
      t("Start a new chat, or ask a shorter question."),
    ],
    refused: [t("The model refused"), t("Put the question in other words.")],
    timeout: [t("The run took too long"), t("Resume it to give it more time.")],
    limit: [t("The run reached a limit"), t("Resume it to go on with a new allowance.")],
    output: [t("The model gave no valid answer"), t("Resume it to have the model try again.")],
  };
  return failures[type] ?? [t("Failed"), message];
}

function providerFailure(status, retryable) {
  // Some providers answer 429 to an empty account, and that one is not worth a retry.
  if (status === 402 || (status === 429 && !retryable))
    return [
      t("The provider's account is out of credit"),
      t("Whoever runs this server must add credit. Then resume the run."),
    ];
  if (status === 429)
    return [t("The provider is limiting requests"), t("Wait a little, then resume the run.")];
  if (status === 404)
    return [
      t("The provider doesn't know this model"),
      t("Whoever runs this server must check the model's name and address."),
    ];
  if (retryable && status)
    return [
      t("The provider is having trouble (status {status})", { status }),
      t("Wait a little, then resume the run."),
    ];
  if (retryable)
    return [
      t("The model's server did not answer"),
      t("Check that it is running and can be reached. Then resume the run."),
    ];
  return [
    status
      ? t("The provider rejected the request (status {status})", { status })
      : t("The model request failed"),
    t("The server's log has the reason. Ask whoever runs this server to look there."),
  ];
}
