// What a run's steps say about it and its calls. Nothing here draws or sends.

import { stringify } from "./json.js";

const indexes = new WeakMap(); // A script may make a thousand calls, so each reading is indexed once.

function indexOf(run) {
  if (!indexes.has(run)) {
    const steps = run.steps.map((step) => step.step ?? step);
    const calls = [run, ...run.children].flatMap((one) => one.calls);
    indexes.set(run, {
      calls,
      byId: new Map(calls.map((call) => [call.id, call])),
      stepsByCall: Map.groupBy(steps, (step) => step.call),
      stepsByRun: Map.groupBy(steps, (step) => step.run),
    });
  }
  return indexes.get(run);
}

/** The run's calls, and those of its children however deep. */
export const everyCall = (run) => indexOf(run).calls;
export const callOf = (run, id) => indexOf(run).byId.get(id);

/** The children that a call started itself, and the steps of one of them. */
export const childrenOf = (run, call) => run.children.filter(({ within }) => within.call === call.id);
export const stepsOfChild = (run, child) => indexOf(run).stepsByRun.get(child.id);

/** The child that made a call, or undefined if the run made it itself. */
export const makerOf = (run, call) => call.child && run.children.find(({ id }) => id === call.child);

/** The calls of all the runs below a call. */
export const callsBelow = (run, call) =>
  childrenOf(run, call).flatMap(({ calls }) => calls.flatMap((one) => [one, ...callsBelow(run, one)]));

const stepsAbout = (run, call) => indexOf(run).stepsByCall.get(call.id) ?? [];

export const stepsOf = (run, kind, call) =>
  stepsAbout(run, call).filter((step) => step.kind === kind);

export const hasEndedEarly = (run) => run.status === "failed" || run.status === "cancelled";

/** Whether the run has been asked to stop, and is finishing what was under way. */
export const isStopping = (run) =>
  run.status === "running" &&
  run.steps.findLast(({ kind, why }) => kind === "ended" || why === "cancel")?.kind === "noted";

export const isWaiting = (run, call) =>
  Boolean(call.held) &&
  (call.approved === null || call.held === "child") &&
  !call.outcome &&
  !hasEndedEarly(run) &&
  !hasEndedEarly(makerOf(run, call) || run);

export const isUnchecked = (call) => call.outcome === "unknown" && !call.late_outcome;

export function stateOf(run, call) {
  if (call.outcome) return call.late_outcome ?? call.outcome;
  if (isWaiting(run, call)) return "waiting";
  const isGoing = [run, makerOf(run, call) || run].every(({ status }) => status === "running");
  return isGoing ? "running" : "idle";
}

/**
 * What a call leaves open for someone to settle, or null. `kind` is why it is held, or "check" for
 * an unknown outcome. `since` is the number of the step that opened it. `id` is what a decision must
 * name: a call that is held again gets a suffix, which the server gives only once the run waits.
 */
export function openingOf(run, call) {
  if (isUnchecked(call))
    return { kind: "check", since: stepsOf(run, "result", call).at(-1).n, why: "", id: call.id };
  // A child's own calls stand for its wait, and an agent that a tool ran is decided in its own run.
  if (!isWaiting(run, call) || call.held === "child" || makerOf(run, call)?.copy) return null;
  const pending = run.pending?.find(({ id }) => id.split("-")[0] === call.id);
  const since = stepsOf(run, "held", call).at(-1).n;
  return { kind: call.held, since, why: (pending ?? call).why, id: pending?.id ?? null };
}

/** The step that settled an opening, or undefined if nobody settled it. */
export const settlementOf = (run, call, { kind, since }) =>
  kind === "check"
    ? stepsOf(run, "late", call).at(-1)
    : stepsOf(run, "decided", call).find(({ n }) => n > since);

/** The question that a run waits on, as `{call, opening}`, or undefined. */
export function questionOf(run) {
  const call = run && everyCall(run).find((one) => openingOf(run, one)?.kind === "ask");
  return call && { call, opening: openingOf(run, call) };
}

/** The arguments as text. For a held call it is the very text that an approval covers. */
export const argumentsOf = (run, call) =>
  stepsAbout(run, call)
    .filter((step) => step.kind === "held" || step.edit)
    .map((step) => step.edit?.after ?? step.arguments)
    .at(-1) ?? stringify(call.arguments);

/** How long the tool ran. Nobody knows that of a call that was cut off, or that never began. */
export const secondsOf = (call) =>
  call.began && call.outcome && call.outcome !== "unknown" ? call.seconds : null;

/** The run's writes that were made, and those that may have been. */
export function writesOf(run) {
  const writes = everyCall(run).filter((call) => call.write);
  const isDoubted = (call) => stateOf(run, call) === "unknown" || !call.outcome;
  return {
    made: writes.filter((call) => stateOf(run, call) === "ok"),
    doubted: writes.filter(
      (call) => isDoubted(call) || (!call.late && stepsOf(run, "result", call)[0]?.doubted),
    ),
  };
}

/**
 * When the request to the model began that is under way after these steps of one run, or null if
 * there is none. A script and a direct call ask no model.
 */
export function askedAt(ownSteps) {
  const steps = ownSteps.filter(({ kind, why }) => kind !== "late" && why !== "cancel");
  const { direct, within } = steps[0];
  const calls = steps.flatMap(({ reply }) => reply?.calls ?? []);
  const answered = steps.filter(({ kind }) => kind === "result");
  const hasModel = !direct && within?.kind !== "script";
  return hasModel && answered.length >= calls.length ? steps.at(-1).at : null;
}

/** When the newest request to a model began that the run or a child waits for, or null. */
export function lastAskedAt(run) {
  const children = run.children.filter(({ status }) => status === "running");
  const times = [run.steps, ...children.map((child) => stepsOfChild(run, child))].map(askedAt);
  return times.some(Boolean) ? Math.max(...times) : null;
}
