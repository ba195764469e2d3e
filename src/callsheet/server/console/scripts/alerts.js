// What a person must hear on whichever page they are: that the server is out of reach, and that
// something they asked for did not come about. Alerts lie over the page, so they move nothing.

import { callOf } from "./calls.js";
import { reveal } from "./exact.js";
import { t } from "./language.js";
import { dismiss, unconfirmed, upsets } from "./outbox.js";
import { writesMade } from "./outcomes.js";
import { isCutOff, useRun } from "./store.js";
import { h } from "./view.js";
import { complaints, iconButton, notice, runLink } from "./widgets.js";
import { tooLate, verdictOf } from "./wording.js";

export function alerts() {
  const complaint = ({ message }) => notice("bad", t("That didn't work"), h("p", message));
  return h(
    "div.alerts",
    { role: "alert" },
    connection(),
    upsets().map(upset),
    [...complaints].map(complaint),
  );
}

function upset(intent) {
  const { why } = intent.upset;
  if (why === "late" || why === "finished") return h(TooLate, { key: intent.key, intent });
  return why === "unsure" ? unsure(intent) : notCarriedOut(intent);
}

function connection() {
  const stuck = unconfirmed().find(({ trouble }) => trouble);
  if (stuck) {
    const promise = t(
      "What you asked for is not confirmed yet. Keep this tab open, and it will be sent again.",
    );
    return notice("warn", t("Reconnecting…"), [h("p", stuck.trouble), h("p", promise)]);
  }
  return (
    isCutOff() && notice("warn", t("Reconnecting…"), h("p", t("This page may be out of date.")))
  );
}

const dismissal = (intent) => iconButton("x", t("Dismiss"), () => dismiss(intent));
const viewRun = ({ run }) => h("a", { href: runLink(run) }, t("View run"));

function TooLate({ intent }) {
  const run = useRun(intent.run).data;
  const call = run && callOf(run, intent.call);
  const [title, about] =
    intent.kind === "stop"
      ? [t("Stop came too late"), [h("p", t("The run had finished.")), run && writesMade(run)]]
      : [
          tooLate(intent),
          call && h("p", h("code", reveal(call.name)), " · ", verdictOf(run, call)),
        ];
  return notice("bad", title, [about, viewRun(intent)], dismissal(intent));
}

function unsure(intent) {
  const advice = t(
    "It may have been carried out, but its run is gone. Check what was done before you ask again.",
  );
  const about = [intent.question && h("p.quoted", intent.question), h("p", advice)];
  return notice("bad", t("Your request could not be confirmed"), about, dismissal(intent));
}

function notCarriedOut(intent) {
  const titles = {
    ask: t("Your question was not accepted"),
    stop: t("The run was not stopped"),
    resume: t("The run was not resumed"),
    decide: t("Your decision was not recorded"),
  };
  const reasons = {
    refused: intent.upset.message,
    deleted: t("This run was deleted."),
    changed: [t("The call changed after you looked. Read it again."), " ", viewRun(intent)],
  };
  return notice("bad", titles[intent.kind], h("p", reasons[intent.upset.why]), dismissal(intent));
}
