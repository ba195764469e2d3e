// A run's steps as bars on one axis, so that parallel calls lie side by side.

import { now } from "../api.js";
import {
  argumentsOf,
  askedAt,
  callOf,
  childrenOf,
  isWaiting,
  openingOf,
  secondsOf,
  stateOf,
  stepsOf,
  stepsOfChild,
} from "../calls.js";
import { argumentLine, reveal, verbatim } from "../exact.js";
import { dollars, duration, number, t } from "../language.js";
import { callDetails, checkedTag, useNow } from "../outcomes.js";
import { fold, Fragment, h, icon } from "../view.js";
import { facts, labelled, lookOf, tag } from "../widgets.js";
import { decidedBy, failureOf, nameOf, whyOf } from "../wording.js";

/** The axis leaves out the time when the run stood still: a day's wait would flatten every bar. */
export function clockOf(run) {
  const steps = run.steps.filter(({ kind }) => kind !== "late");
  const stops = steps.flatMap((step, at) =>
    step.kind === "ended" && steps[at + 1] ? [[step.at, steps[at + 1].at]] : [],
  );
  const worked = (time) =>
    stops.reduce(
      (sum, [from, to]) => sum - Math.max(0, Math.min(time, to) - from),
      time - run.opened,
    );
  const end = Math.max(steps.at(-1).at, run.status === "running" ? now() : 0);
  const total = Math.max(worked(end), 1e-6);
  return { total, share: (time) => Math.min(Math.max(worked(time) / total, 0), 1) };
}

export function Timeline({ run }) {
  useNow(run.status === "running");
  const clock = clockOf(run);
  const rows = rowsOf(run, run.steps, run.status);
  return h(
    "div.card.timeline",
    axis(clock),
    rows.filter(Boolean).map((row) => h(Fragment, { key: row.key }, draw(row, clock))),
  );
}

/** The rows of the run's own steps, or of those of one of its children, which has `status`. */
function rowsOf(run, steps, status) {
  const { direct, within } = steps[0];
  const hasModel = !direct && within?.kind !== "script";
  let round = 0;
  const rows = steps.flatMap((step) => {
    if (step.kind === "noted") return [noteRow(step)];
    if (step.kind === "trimmed") return [trimRow(step)];
    if (step.kind === "summarized") return [summaryRow(step)];
    if (step.kind === "ended" && ["failed", "cancelled"].includes(step.status))
      return [unansweredRow(steps, round + 1, step), endRow(step, hasModel || direct)];
    if (step.kind !== "replied") return [];
    const made = step.reply.calls.map(({ id }) => callOf(run, id));
    const below = made.flatMap((call) => [
      ...waitRows(run, call),
      callRow(run, call),
      ...childrenOf(run, call).flatMap((child) => childRows(run, child)),
    ]);
    return hasModel ? [modelRow(step, (round += 1)), ...below] : below;
  });
  const isGoing = status === "running" && run.status === "running";
  return [...rows, isGoing && unansweredRow(steps, round + 1, { n: Infinity, at: now() })];
}

/** A child's heading and its rows, one level further in than the call that started it. */
function childRows(run, child) {
  const steps = stepsOfChild(run, child);
  const [{ at, question }] = steps;
  const isScript = child.within.kind === "script";
  const { text } = question.at(-1);
  const { label, tone } = lookOf(child.status);
  const heading = {
    key: child.id,
    symbol: isScript ? "wrench" : "sparkles",
    tone: "plain",
    name: reveal(nameOf(child)),
    about: !isScript && text,
    tags: [child.status !== "done" && tag(label, tone)],
    began: at,
    seconds: steps.at(-1).at - at,
    details: () => h("div.call-details", labelled(isScript ? t("Code") : t("Question"), verbatim(text, reveal))),
    open: isScript,
  };
  const rows = [heading, ...rowsOf(run, steps, child.status)].filter(Boolean);
  return rows.map((row) => ({ ...row, depth: (row.depth ?? 0) + 1 }));
}

const attempts = (retries) =>
  retries.length > 0 && labelled(t("Failed attempts"), verbatim(retries.join("\n")));
const retried = (retries) =>
  retries.length > 0 && tag(t("Retries: {count}", { count: retries.length }), "warn");

/** The cost of these attempts, or null unless the server knew each at the time. */
function costOf(billed) {
  if (!billed.length || billed.some(({ cost }) => cost == null)) return null;
  return dollars(billed.reduce((sum, { cost }) => sum + Number(cost), 0));
}

function modelRow({ n, at, seconds, reply }, round) {
  const { usage, retries } = reply;
  const cost = costOf([...reply.wasted, reply]);
  const details = () =>
    h(
      "div.call-details",
      facts([
        [t("Model"), reply.model],
        [t("Input tokens"), number(usage.input_tokens)],
        [t("Cached"), usage.cached_tokens && number(usage.cached_tokens)],
        [t("Output tokens"), number(usage.output_tokens)],
        [t("Reasoning"), usage.reasoning_tokens && number(usage.reasoning_tokens)],
        [t("Cost"), cost],
        [t("Finish"), reply.finish],
      ]),
      attempts(retries),
      reply.reasoning && labelled(t("Reasoning"), verbatim(reply.reasoning)),
      reply.text && labelled(t("Text"), verbatim(reply.text)),
    );
  return {
    key: n,
    symbol: "sparkles",
    tone: "busy",
    name: t("Model, round {round}", { round }),
    about: t("{input} in · {output} out", {
      input: number(usage.input_tokens),
      output: number(usage.output_tokens),
    }),
    tags: [cost && tag(cost), retried(retries), reply.finish === "cut" && tag(t("Cut short"), "bad")],
    began: at - seconds,
    seconds,
    details,
  };
}

function callRow(run, call) {
  const state = stateOf(run, call);
  const { label, tone, symbol } = lookOf(state);
  return {
    key: call.id,
    symbol,
    tone,
    inner: true,
    name: h("code", reveal(call.name)),
    about: argumentLine(argumentsOf(run, call)),
    tags: [
      call.repairs.length > 0 && tag(t("Repaired"), "busy"),
      checkedTag(run, call),
      state !== "ok" && tag(label, tone),
    ],
    began: call.began,
    seconds: secondsOf(call),
    details: () => callDetails(run, call),
    open: tone === "bad" || state === "unknown",
  };
}

function waitRows(run, call) {
  const holds = stepsOf(run, "held", call);
  return holds.map((held) => {
    const decided = stepsOf(run, "decided", call).find(({ n }) => n > held.n);
    // The server keeps the reason for a call's latest wait up to date.
    const isOpen = held === holds.at(-1) && isWaiting(run, call);
    const why = whyOf((isOpen && openingOf(run, call)) || held);
    const name = decided ? decidedBy(decided) : t("Held");
    const about = decided ? t("after {time}", { time: duration(decided.at - held.at) }) : why;
    const details = () =>
      h(
        "div.call-details",
        labelled(t("Why it waits"), why),
        decided && labelled(t("Decision"), name),
      );
    return {
      key: held.n,
      symbol: "shield-check",
      tone: "warn",
      inner: true,
      name,
      about,
      began: held.at,
      details,
    };
  });
}

function noteRow({ n, at, why, text }) {
  const names = {
    correction: t("The model was corrected"),
    rounds: t("No rounds left"),
    tokens: t("No tokens left"),
    cost: t("The limit on cost was reached"),
    budget: t("The budget was changed"),
    update: t("News of an earlier call"),
    resumed: t("Resumed"),
    cancel: t("Asked to stop"),
    left: t("The caller left"),
  };
  const details =
    text && (() => h("div.call-details", labelled(t("What the model was told"), verbatim(text))));
  return {
    key: n,
    symbol: "info",
    tone: "plain",
    name: names[why] ?? why,
    about: text,
    began: at,
    details,
  };
}

function trimRow({ n, at, why, turns, shortened, chars, window }) {
  const reasons = {
    window: t("The model's window was full."),
    history_chars: t("The history had reached its limit."),
    images: t("The model refused an image or a file."),
    refused: t("The provider's filter refused the conversation."),
  };
  const details = () =>
    h(
      "div.call-details",
      facts([
        [t("Reason"), reasons[why] ?? why],
        [t("Window, in tokens"), window && number(window)],
      ]),
    );
  return {
    key: n,
    symbol: "info",
    tone: "plain",
    name: t("History trimmed"),
    about: t("Turns left out: {turns} · shortened: {shortened} · characters: {chars}", {
      turns: number(turns),
      shortened: number(shortened),
      chars: number(chars),
    }),
    began: at,
    details,
  };
}

function summaryRow({ n, at, text, until, tried, seconds }) {
  const isNew = text && String(until) === String(tried);
  const details =
    text && (() => h("div.call-details", labelled(t("What the model was told"), verbatim(text))));
  return {
    key: n,
    symbol: "sparkles",
    tone: isNew ? "busy" : "warn",
    name: isNew ? t("Earlier turns summed up") : t("No new summary"),
    about: text,
    began: at - seconds,
    seconds,
    details,
  };
}

/** A request with no reply is no step. It has been under way from the step before until `end`. */
function unansweredRow(steps, round, end) {
  const before = steps.filter(({ n }) => n < end.n);
  const began = askedAt(before);
  const wasAnswered = ["limit", "output"].includes(end.failure) || before.at(-1).reply;
  // A run that is stopped or out of time between two moves ends at once, and asks nothing.
  const wasCutOff = end.status === "cancelled" || end.failure === "timeout";
  if (began === null || wasAnswered || (wasCutOff && end.at - began < 0.05)) return null;
  const [retries, cost] = [end.retries ?? [], costOf(end.wasted ?? [])];
  return {
    key: `request ${steps[0].n} ${end.n}`,
    ...lookOf(end.status ?? "running"),
    name: t("Model, round {round}", { round }),
    about: end.status ? t("No reply") : t("Waiting for its reply…"),
    tags: [cost && tag(cost), retried(retries)],
    began,
    seconds: end.at - began,
    details: retries.length > 0 && (() => h("div.call-details", attempts(retries))),
  };
}

function endRow({ n, at, status, failure, message, retryable, stopped_by: stoppedBy }, isExplained) {
  const look = lookOf(status);
  const [name] = failure && isExplained
    ? failureOf({ type: failure, message, retryable }, stoppedBy)
    : [look.label];
  const details = failure && (() => h("div.call-details", verbatim(message)));
  return { key: n, ...look, name, began: at, details };
}

function axis({ total }) {
  return h(
    "div.step.axis",
    h("span", t("Step")),
    h("span.track", h("span", "0"), h("span", duration(total / 2)), h("span", duration(total))),
  );
}

function draw(row, clock) {
  const { symbol, tone, inner, name, about, tags, began, seconds, details, open, depth = 0 } = row;
  const [from, to] = [clock.share(began), clock.share(began + (seconds ?? 0))];
  const bar =
    began &&
    h(`i.bar.${tone}${seconds == null ? ".point" : ""}`, {
      style: { "--from": from, "--width": to - from },
    });
  const line = h(
    `div.step${inner ? ".inner" : ""}${depth ? ".nested" : ""}`,
    { style: { "--depth": depth } },
    h(
      "span.what",
      h(`span.dot.${tone}`, icon(symbol)),
      h("span.name", name),
      h("span.about", about),
      tags,
    ),
    h("span.track", bar),
    h("span.took", seconds != null && duration(seconds)),
    details && icon("chevron-right"),
  );
  return details ? fold("", line, details, open) : line;
}
