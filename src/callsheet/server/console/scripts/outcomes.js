// How a call and a run turned out, as the chat and a run's page both show it.

import { now } from "./api.js";
import { argumentsOf, hasEndedEarly, isStopping, stepsOf, writesOf } from "./calls.js";
import { argumentLine, block, reveal, verbatim } from "./exact.js";
import { stringify } from "./json.js";
import { number, t } from "./language.js";
import { markdown } from "./markdown.js";
import { isAsked, resume } from "./outbox.js";
import { commands } from "./session.js";
import { SteadyButton } from "./steady.js";
import { h, icon, useEffect, useState } from "./view.js";
import { labelled, notice, tag } from "./widgets.js";
import { failureOf, learnedBy } from "./wording.js";

export function callDetails(run, call) {
  const invalid = call.outcome === "invalid";
  const repairs = call.repairs.map((repair) => tag(repair, "busy"));
  const [result] = stepsOf(run, "result", call);
  const [images, whole] = [result?.images.length, result?.whole?.length];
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
        [
          t("What the model was told"),
          images > 0 && tag(t("Images: {count}", { count: images })),
          whole > 0 && tag(t("Cut short, of {count} characters", { count: number(whole) }), "warn"),
        ],
        block(call.result),
      ),
    call.late !== null && labelled(learnedBy(stepsOf(run, "late", call).at(-1)), block(call.late)),
  );
}

/** Who found out what became of a call whose outcome was unknown. */
export const checkedTag = (run, call) =>
  call.late_outcome && tag(learnedBy(stepsOf(run, "late", call).at(-1)), "warn");

export const answerOf = (run) =>
  run.steps[0].output ? block(stringify(run.answer)) : markdown(run.answer);

/** Whether a Stop is on its way to the run, or has reached it and waits for a tool to end. */
export const isBeingStopped = (run) => isAsked("stop", run.id) || isStopping(run);

/** Why a run has no answer, or only an early one, and what it had changed by then. */
export function endNotice(run) {
  if (!hasEndedEarly(run)) {
    const limit = run.stopped_by && t(run.stopped_by);
    return limit && notice("warn", t("The run reached its limit of {limit}.", { limit }));
  }
  const resuming = isAsked("resume", run.id);
  const action =
    commands(run) &&
    h(
      SteadyButton,
      { style: ".small", meaning: run.id, off: resuming, action: () => resume(run) },
      icon(resuming ? "loader-circle" : "play"),
      t("Resume"),
    );
  if (run.status === "cancelled")
    return notice("plain", t("The run was stopped."), writesMade(run), action);
  const [title, advice] = failureOf(run.error, run.stopped_by);
  return notice("bad", title, [h("p", advice), writesMade(run)], action);
}

export function writesMade(run) {
  const { made, doubted } = writesOf(run);
  const line = (call) =>
    h("li", h("code", reveal(call.name)), argumentLine(argumentsOf(run, call)));
  const list = (title, calls) =>
    calls.length > 0 && h("div.writes", h("strong", title), h("ul", calls.map(line)));
  return [
    list(t("These writes were made, so don't ask for them again:"), made),
    list(t("These writes may have been made, so check before you ask again:"), doubted),
  ];
}

/** The server's time, for something that counts seconds while it is `ticking`. */
export function useNow(ticking) {
  const [, tick] = useState(0);
  useEffect(() => {
    const timer = ticking && setInterval(() => tick(Date.now()), 1000);
    return () => clearInterval(timer);
  }, [ticking]);
  return now();
}
