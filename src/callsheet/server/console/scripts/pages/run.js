// One run: how it ended, what needs a person, and its timeline. It follows a run that goes on.

import { cancel, commands, query, readRun, request, rereadRun, runPath } from "../api.js";
import { answerOf, endNotice } from "../calls.js";
import { decisionEntry, needsPerson } from "../decision.js";
import { fold, h, icon, sync } from "../dom.js";
import { block, verbatim } from "../exact.js";
import { stringify } from "../json.js";
import { duration, moment, number, t } from "../language.js";
import { follow, inTurn, poll } from "../live.js";
import { badge, button, chatLink, complain, facts, iconButton, labelled } from "../widgets.js";
import { clockOf, timelineEntries } from "./timeline.js";

const TITLE_CHARS = 160;

export async function runPage({ me, id, signal }) {
  const [page, timeline] = [h("div.page.run"), h("div.card.timeline")];
  let run;
  let watching = false;

  const refresh = inTurn(async () => {
    const latest = await (run ? rereadRun : readRun)(id, signal);
    if (!latest) return dispatchEvent(new Event("hashchange")); // Opening it again says "Not found".
    run = latest;
    draw();
    if (run.status === "running" && !watching) watch().catch(complain);
  });

  async function watch() {
    watching = true;
    try {
      for await (const { type } of follow({ id, signal })) {
        if (type === "call" || type === "result") refresh().catch(() => {}); // The next one catches up.
      }
    } finally {
      watching = false;
    }
    await refresh();
  }

  function draw() {
    const version = run.steps.length;
    const end = endNotice(run, me, refresh);
    sync(timeline, timelineEntries(run));
    sync(page, [
      ["top", run.status, () => top(run, me, refresh)],
      ["facts", version, () => figures(run)],
      end && ["end", version, () => end],
      ...run.calls
        .filter((call) => needsPerson(run, call))
        .map((call) => decisionEntry(run, call, { me, refresh })),
      ["timeline", 0, () => h("section", h("h2.section", t("Timeline")), timeline)],
      run.status === "done" && !run.steps[0].direct && ["answer", 0, () => answer(run)],
      ["given", 0, () => given(run)],
    ]);
  }

  await refresh();
  poll(
    async () =>
      (run.status !== "done" || run.calls.some((call) => needsPerson(run, call))) && refresh(),
    signal,
  );
  return page;
}

function top(run, me, refresh) {
  const letters = [...run.question];
  const title =
    letters.length > TITLE_CHARS ? `${letters.slice(0, TITLE_CHARS).join("")}…` : run.question;
  const action = (symbol, label, work) =>
    button(".small", [icon(symbol), h("span", label)], work, { "aria-label": label });
  const actions = commands(me, run) && [
    ["running", "waiting"].includes(run.status) &&
      action("square", t("Stop"), () => cancel(run.id).then(refresh)),
    action("download", t("Export"), () => download(run.id)),
    run.status !== "running" && iconButton("trash-2", t("Delete"), () => remove(run.id)),
  ];
  const inChat = run.thread && run.question && run.caller === me.id;
  return h(
    "header.run-top",
    h(
      "div.crumbs",
      h("a", { href: "#/runs" }, t("Runs")),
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
  const { caller, thread, usage } = run;
  const tokens = t("{input} in · {output} out", {
    input: number(usage.input_tokens),
    output: number(usage.output_tokens),
  });
  return facts([
    [t("Started"), moment(run.opened)],
    [t("Working time"), duration(clockOf(run).total)],
    [t("Tokens"), !run.steps[0].direct && tokens],
    [t("Caller"), filtered({ caller }, caller)],
    [t("Thread"), filtered({ caller, thread }, thread)],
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
  const href = URL.createObjectURL(await (await request(`${runPath(id)}/export`)).blob());
  h("a", { href, download: `run-${id}.json` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

async function remove(id) {
  if (!confirm(t("Delete this run for good?"))) return;
  await request(runPath(id), { method: "DELETE" });
  location.hash = "#/runs";
}
