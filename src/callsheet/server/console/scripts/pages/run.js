// One run: how it ended, what needs a person, and its timeline. It follows a run that goes on.

import { returnLink } from "../address.js";
import { query, readText, runPath } from "../api.js";
import { everyCall, isUnchecked } from "../calls.js";
import { placedCard, useCarded } from "../decision.js";
import { block, verbatim } from "../exact.js";
import { askedFiles, downloads, saveAs } from "../files.js";
import { stringify } from "../json.js";
import { dollars, duration, moment, number, t } from "../language.js";
import { stop } from "../outbox.js";
import { answerOf, endNotice, isBeingStopped } from "../outcomes.js";
import { commands, may, owns } from "../session.js";
import { readRun, useRun } from "../store.js";
import { useStream } from "../stream.js";
import { fold, h, icon } from "../view.js";
import { badge, button, chatLink, facts, iconButton, labelled, missing } from "../widgets.js";
import { callerOf } from "../wording.js";
import { clockOf, Timeline } from "./timeline.js";

const TITLE_CHARS = 160;

export function RunPage({ id }) {
  const copy = useRun(id);
  const run = copy.data;
  const carded = useCarded(run);
  useStream(copy);
  if (!run) return h("div.page", missing(copy));
  // Whatever comes and goes stands below the cards, so that it doesn't move them.
  return h(
    "div.page.run",
    top(run),
    figures(run),
    carded.map((call) => placedCard(run, call)),
    endNotice(run),
    h("section", h("h2.section", t("Timeline")), h(Timeline, { run })),
    run.status === "done" && !run.steps[0].direct && answer(run),
    run.files && h("section", h("h2.section", t("Files")), downloads(run, run.files)),
    given(run),
  );
}

function top(run) {
  const letters = [...run.question.slice(0, 4 * TITLE_CHARS)];
  const title =
    letters.length > TITLE_CHARS ? `${letters.slice(0, TITLE_CHARS).join("")}…` : run.question;
  const action = (symbol, label, work) =>
    button(".small", [icon(symbol), h("span", label)], work, { "aria-label": label });
  const mayDelete = run.status !== "running" && (may("admin") || !everyCall(run).some(isUnchecked));
  const actions = commands(run) && [
    ["running", "waiting"].includes(run.status) &&
      (isBeingStopped(run)
        ? action("loader-circle", t("Stopping…"), () => {})
        : action("square", t("Stop"), () => stop(run))),
    action("download", t("Export"), () => download(run.id)),
    mayDelete && iconButton("trash-2", t("Delete"), () => remove(run.id)),
  ];
  const inChat = run.thread && run.question && owns(run);
  return h(
    "header.run-top",
    h(
      "div.crumbs",
      h("a", { href: returnLink("runs") }, t("Runs")),
      icon("chevron-right"),
      h("code", run.id),
    ),
    h(
      "div.actions",
      inChat &&
        action("message-square", t("Open chat"), () => (location.hash = chatLink(run.thread))),
      actions,
    ),
    h("div.title", h("h1", title || t("A direct call")), badge(run.status)),
  );
}

function figures(run) {
  const filtered = (filters, text) => text && h("a", { href: `#/runs?${query(filters)}` }, text);
  const { tenant, caller, thread, usage } = run;
  const tokens = t("{input} in · {output} out", {
    input: number(usage.input_tokens),
    output: number(usage.output_tokens),
  });
  return facts([
    [t("Started"), moment(run.opened)],
    [t("Working time"), duration(clockOf(run).total)],
    [t("Tokens"), !run.steps[0].direct && tokens],
    [t("Cost"), !run.steps[0].direct && run.cost != null && dollars(run.cost)],
    [t("Caller"), filtered({ tenant, caller }, callerOf(run))],
    [t("Thread"), filtered({ tenant, caller, thread }, thread)],
  ]);
}

const answer = (run) =>
  h("section", h("h2.section", t("Answer")), h("div.card.answer", answerOf(run)));

function given(run) {
  const { instructions, question, declarations, limits, output } = run.steps[0];
  const parts = () => [
    instructions && labelled(t("Instructions"), verbatim(instructions)),
    question.length > 0 &&
      labelled(
        t("Question"),
        question.length === 1 ? verbatim(run.question) : block(stringify(question)),
        downloads(run, askedFiles(run)),
      ),
    labelled(t("Tools"), block(stringify(declarations.tools))),
    output && labelled(t("Answer schema"), block(stringify(output))),
    labelled(t("Limits"), block(stringify(limits))),
  ];
  return fold(".aside", [icon("chevron-right"), t("What the run was given")], () =>
    h("div.call-details", parts()),
  );
}

async function download(id) {
  saveAs(`run-${id}.json`, await readText(`${runPath(id)}/export`));
}

async function remove(id) {
  if (!confirm(t("Delete this run for good?"))) return;
  // The answer may have been lost, or someone else may have been quicker.
  await readText(runPath(id), { method: "DELETE" }).catch(async (error) => {
    if (await readRun(id)) throw error;
  });
  location.hash = returnLink("runs");
}
