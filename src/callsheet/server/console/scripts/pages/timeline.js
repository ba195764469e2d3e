// A run's steps as bars on one axis, so that parallel calls lie side by side.

import { argumentsOf, callDetails, failureOf, stateOf, stepsOf } from "../calls.js";
import { decidedBy, whyOf } from "../decision.js";
import { fold, h, icon } from "../dom.js";
import { argumentLine, reveal, verbatim } from "../exact.js";
import { duration, number, t } from "../language.js";
import { facts, labelled, lookOf, tag } from "../widgets.js";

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
  const total = Math.max(worked(steps.at(-1).at), 1e-6);
  return { total, share: (time) => Math.min(Math.max(worked(time) / total, 0), 1) };
}

/** The rows, as entries for `sync`. */
export function timelineEntries(run) {
  const clock = clockOf(run);
  const calls = new Map(run.calls.map((call) => [call.id, call]));
  let round = 0;
  const rows = run.steps.flatMap((step, at) => {
    if (step.kind === "noted") return [noteRow(step)];
    if (step.kind === "ended" && ["failed", "cancelled"].includes(step.status))
      return [endRow(step, run.steps[at - 1])];
    if (step.kind !== "replied") return [];
    const made = step.reply.calls.map(({ id }) => calls.get(id));
    const below = made.flatMap((call) => [...waitRows(run, call), callRow(run, call)]);
    return run.steps[0].direct ? below : [modelRow(step, (round += 1)), ...below];
  });
  if (run.status === "running" && run.calls.every(({ outcome }) => outcome)) {
    rows.push({ key: "now", ...lookOf("running"), name: t("Model"), about: t("Working…") });
  }
  const version = run.steps.length;
  return [
    ["axis", version, () => axis(clock)],
    ...rows.map((row) => [row.key, version, () => draw(row, clock)]),
  ];
}

const attempts = (retries) =>
  retries.length > 0 && labelled(t("Failed attempts"), verbatim(retries.join("\n")));
const retried = (retries) =>
  retries.length > 0 && tag(t("Retries: {count}", { count: retries.length }), "warn");

function modelRow({ n, at, seconds, reply }, round) {
  const { usage, retries } = reply;
  const details = () =>
    h(
      "div.call-details",
      facts([
        [t("Model"), reply.model],
        [t("Input tokens"), number(usage.input_tokens)],
        [t("Cached"), usage.cached_tokens && number(usage.cached_tokens)],
        [t("Output tokens"), number(usage.output_tokens)],
        [t("Reasoning"), usage.reasoning_tokens && number(usage.reasoning_tokens)],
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
    tags: [
      retried(retries),
      reply.finish === "cut" && tag(t("Cut short"), "bad"),
    ],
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
      state !== "ok" && tag(label, tone),
    ],
    began: call.began,
    seconds: call.outcome && call.began ? call.seconds : null,
    details: () => callDetails(run, call),
    open: tone === "bad" || state === "unknown",
  };
}

function waitRows(run, call) {
  return stepsOf(run, "held", call).map((held) => {
    const decided = stepsOf(run, "decided", call).find(({ n }) => n > held.n);
    const name = decided ? decidedBy(decided) : t("Held");
    const about = decided
      ? t("after {time}", { time: duration(decided.at - held.at) })
      : whyOf(held);
    const details = () =>
      h(
        "div.call-details",
        labelled(t("Why it waits"), whyOf(held)),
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
    name: names[why],
    about: text,
    began: at,
    details,
  };
}

/** A request that failed for good is no step, so its attempts are the time since the one before. */
function endRow({ n, at, status, failure, message, retries }, before) {
  const look = lookOf(status);
  const details = failure && (() => h("div.call-details", verbatim(message), attempts(retries)));
  const time = failure === "provider" ? { began: before.at, seconds: at - before.at } : { began: at };
  return { key: n, ...look, name: failure ? failureOf(failure) : look.label, ...time, tags: [retried(retries)], details };
}

function axis({ total }) {
  return h(
    "div.step.axis",
    h("span", t("Step")),
    h("span.track", h("span", "0"), h("span", duration(total / 2)), h("span", duration(total))),
  );
}

function draw({ symbol, tone, inner, name, about, tags, began, seconds, details, open }, clock) {
  const [from, to] = [clock.share(began), clock.share(began + (seconds ?? 0))];
  const bar =
    began &&
    h(`i.bar.${tone}${seconds == null ? ".point" : ""}`, {
      style: { "--from": from, "--width": to - from },
    });
  const line = h(
    `div.step${inner ? ".inner" : ""}`,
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
