// A call and its run, as the chat and the timeline both tell them.

import { commands, resume } from "./api.js";
import { h, icon } from "./dom.js";
import { block, reveal, verbatim } from "./exact.js";
import { stringify } from "./json.js";
import { t } from "./language.js";
import { markdown } from "./markdown.js";
import { button, labelled, notice, tag } from "./widgets.js";

export const isPending = (run, call) => Boolean(pendingOf(run, call));

/** A call that is held again waits under its id and a suffix, which a decision must name. */
export const pendingOf = (run, call) => run.pending?.find(({ id }) => id.split("-")[0] === call.id);
export const isUnchecked = (call) => call.outcome === "unknown" && !call.late_outcome;
export const stepsOf = (run, kind, call) =>
  run.steps.filter((step) => step.kind === kind && step.call === call.id);

export function stateOf(run, call) {
  if (call.outcome) return call.late_outcome ?? call.outcome;
  if (isPending(run, call)) return "waiting";
  return run.status === "running" ? "running" : "idle";
}

/** The arguments as text. For a held call it is the very text that an approval covers. */
export const argumentsOf = (run, call) =>
  stepsOf(run, "held", call).at(-1)?.arguments ?? stringify(call.arguments);

export const learnedBy = (late) =>
  late?.by ? t("Checked by {name}", { name: late.by }) : t("Learned later");

export function callDetails(run, call) {
  const invalid = call.outcome === "invalid";
  const repairs = call.repairs.map((repair) => tag(repair, "busy"));
  const images = stepsOf(run, "result", call)[0]?.images.length;
  return h(
    "div.call-details",
    (invalid || repairs.length > 0) &&
      labelled(t("As the model sent it"), verbatim(call.raw, reveal)),
    !invalid &&
      labelled(
        repairs.length ? [t("Repaired"), repairs] : t("Arguments"),
        block(argumentsOf(run, call), reveal),
      ),
    call.result !== null &&
      labelled(
        [t("What the model was told"), images > 0 && tag(t("Images: {count}", { count: images }))],
        block(call.result),
      ),
    call.late !== null && labelled(learnedBy(stepsOf(run, "late", call).at(-1)), block(call.late)),
  );
}

export const answerOf = (run) =>
  run.steps[0].output ? block(stringify(run.answer)) : markdown(run.answer);

/** Why a run has no answer, or only an early one. */
export function endNotice(run, me, refresh) {
  const goOn = () => resume(run.id).then(refresh);
  const action = commands(me, run) && button(".small", [icon("play"), t("Resume")], goOn);
  if (run.status === "failed")
    return notice("bad", failureOf(run.error.type), run.error.message, action);
  if (run.status === "cancelled") return notice("plain", t("The run was stopped."), null, action);
  return (
    run.stopped_by &&
    notice("warn", t("The run reached its limit of {limit}.", { limit: t(run.stopped_by) }))
  );
}

export function failureOf(kind) {
  const titles = {
    auth: t("The provider refused its key"),
    provider: t("The model request failed"),
    context: t("The conversation is too long for the model"),
    refused: t("The model refused"),
    timeout: t("The run took too long"),
    limit: t("The run reached a limit"),
    output: t("The model gave no valid answer"),
  };
  return titles[kind] ?? t("Failed");
}
