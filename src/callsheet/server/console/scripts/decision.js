// The card on which a person approves, edits or denies a call, answers its question, or says what
// became of an unknown one.
// A call has one card, which stays once it is settled and then tells what came of it.

import { argumentsOf, callOf, everyCall, makerOf, openingOf, stateOf, stepsOf } from "./calls.js";
import { doubtedValues, doubtRows, withoutDoubts } from "./doubts.js";
import { argumentTable, inPieces, reveal } from "./exact.js";
import { Form, isTypable } from "./form.js";
import { parse } from "./json.js";
import { moment, t, until } from "./language.js";
import { markdown } from "./markdown.js";
import { decide, unconfirmed, upsets } from "./outbox.js";
import { useNow } from "./outcomes.js";
import { useDraft } from "./saved.js";
import { commands, may } from "./session.js";
import { Place, SteadyButton, useKept } from "./steady.js";
import { fold, h, icon, useLayoutEffect, useRef } from "./view.js";
import { badge, button, isSend, runLink, when, working } from "./widgets.js";
import { callerOf, decidedBy, nameOf, sentences, tooLate, verdictOf, whyOf } from "./wording.js";

/** The ids of a run's calls that have a card: those that are open, or were while we looked. */
export const useCarded = (run) =>
  useKept((run ? everyCall(run) : []).filter((call) => openingOf(run, call)).map(({ id }) => id));

/** A call's card in its place. `run` is undefined once deleted, and `full` adds its question. */
export function placedCard(run, callId, { key = callId, full = false } = {}) {
  const call = run && callOf(run, callId);
  return h(Place, { key }, call ? h(Card, { run, call, full }) : deleted());
}

export const deleted = () => h("p.vacant", t("This run was deleted."));

function Card({ run, call, full }) {
  const opening = openingOf(run, call);
  const unknown = call.outcome === "unknown";
  const since = stepsOf(run, unknown ? "result" : "held", call).at(-1).at;
  const held = stepsOf(run, "held", call).at(-1);
  const makers = makersOf(run, call);
  // A sub-agent's tool may share its name with one of the run's, and be another tool.
  const isOurs = makers.every(({ within }) => within.kind === "script");
  const declared = isOurs && run.steps[0].declarations.tools.find(({ name }) => name === call.name);
  const earlier = opening && !unknown && stepsOf(run, "held", call).at(-2)?.arguments;
  const changed = earlier && earlier !== argumentsOf(run, call);
  const check = t(
    "It started, but nobody knows whether it took effect. Look in the system that it writes to.",
  );
  return h(
    `article.card.decision${opening ? ".open" : ""}`,
    h(
      "header",
      h("h2", reveal(call.name)),
      badge(stateOf(run, call)),
      full && h("a", { href: runLink(run.id) }, t("View run")),
    ),
    declared?.description && h("p.muted.purpose", declared.description),
    argumentTable(argumentsOf(run, call), doubtedValues(call)),
    h(
      "dl.grounds",
      h("dt", t("Asked by")),
      h("dd", h("strong", reveal(callerOf(run) ?? t("Nobody signed in"))), " · ", when(since)),
      makers.length > 0 && [
        h("dt", t("Called by")),
        h("dd.maker", reveal(makers.map(nameOf).join(" → "))),
      ],
      full && run.question && [h("dt", t("Question")), h("dd.asked", inPieces(run.question))],
      h("dt", unknown ? t("What to check") : opening ? t("Why it waits") : t("Why it waited")),
      h("dd", unknown ? check : whyOf({ why: withoutDoubts((opening ?? call).why, held) })),
      !unknown && doubtRows(call),
      opening && call.expires && [h("dt", t("Expires")), h("dd", h(TimeLeft, { at: call.expires }))],
    ),
    changed &&
      fold(".aside", [icon("chevron-right"), t("Its arguments before")], () =>
        argumentTable(earlier),
      ),
    h("footer", { tabindex: -1, "aria-live": "polite" }, footerOf(run, call, opening)),
  );
}

/** The children from the run down to the one that made the call. */
function makersOf(run, call) {
  const child = makerOf(run, call);
  return child ? [...makersOf(run, callOf(run, child.within.call)), child] : [];
}

function TimeLeft({ at }) {
  return h("time.left", { title: moment(at) }, until(at, useNow(true)));
}

/** A tool's question as a chat shows it: as the reply, followed by the user's answer. */
export function Question({ run, call }) {
  const opening = openingOf(run, call);
  const decided = stepsOf(run, "decided", call).at(-1);
  const sending = unconfirmed().find((intent) => intent.run === run.id && intent.call === call.id);
  const said = call.approved ? decided.result : sending?.message?.question;
  return [
    markdown(call.why),
    opening && call.expires && h("p.muted", t("Expires"), " ", h(TimeLeft, { at: call.expires })),
    said && h("p.said", inPieces(said)),
    opening && (sending || !isTypable(call.schema)) && footerOf(run, call, opening),
    call.approved === false && h("p.muted", decidedBy(decided)),
  ];
}

function answerForm(run, call, opening) {
  return h(Form, {
    subject: `${run.id} ${call.id} ${opening.since}`,
    schema: call.schema,
    label: t("Send answer"),
    off: !opening.id,
    send: (value) => decide(run, call, opening, { results: { [opening.id]: value } }),
  });
}

function footerOf(run, call, opening) {
  const isOurs = (intent) => intent.run === run.id && intent.call === call.id;
  const sending = unconfirmed().find(isOurs);
  if (!opening) {
    const late = upsets().find((intent) => isOurs(intent) && intent.upset.why === "late");
    return h("p.verdict", sentences(late && tooLate(late), verdictOf(run, call)));
  }
  if (sending) return working(sending.trouble ? t("Reconnecting…") : t("Sending your decision…"));
  if (opening.kind === "client")
    return h("p.muted", t("The program that asked runs this tool itself."));
  if (opening.kind === "later") return working(t("Waiting for its job to report…"));
  if (opening.kind === "ask")
    return commands(run)
      ? answerForm(run, call, opening)
      : h("p.muted", t("Whoever asked must answer this."));
  const scope = ["approve", call.approver].find((one) => one && !may(one));
  if (scope) return h("p.muted", t("Someone with the {scope} scope must decide this.", { scope }));
  return h(Choices, { key: opening.since, run, call, opening });
}

// `name` is the field of `/resume` that carries the choice. One with `ask` takes a line of text first.
function choicesFor({ kind }, { schema, arguments: given }) {
  if (kind === "check")
    return [
      { name: "not_happened", label: t("It didn't happen"), symbol: "x", ask: t("What you found") },
      { name: "happened", label: t("It happened"), symbol: "check", ask: t("What you found") },
    ];
  const hasFields = schema && Object.keys({ ...schema.properties, ...given }).length > 0;
  return [
    { name: "deny", label: t("Deny"), symbol: "x", ask: t("Reason, which the model will read") },
    hasFields && { name: "edit", label: t("Edit"), symbol: "wrench", form: true },
    { name: "approve", label: t("Approve"), symbol: "check", style: ".primary" },
  ].filter(Boolean);
}

function Choices({ run, call, opening }) {
  const subject = `${run.id} ${call.id} ${opening.since}`;
  const [chosen, choose] = useDraft(`choice ${subject}`);
  const [text, setText] = useDraft(`note ${subject}`);
  const field = useRef();
  const justChosen = useRef(false);
  useLayoutEffect(() => {
    if (justChosen.current) field.current?.focus();
    justChosen.current = false;
  });

  // The pressed button is about to go, and focus would fall back to the top of the page.
  const keepFocus = () => document.activeElement.closest("footer")?.focus({ preventScroll: true });
  function show(name) {
    keepFocus();
    justChosen.current = true;
    choose(name);
  }
  function send({ name, ask }) {
    if (!opening.id) return;
    keepFocus();
    const value = ask ? { [opening.id]: field.current.value.trim() } : [opening.id];
    decide(run, call, opening, { [name]: value });
    choose("");
    setText("");
  }
  const steady = (key, style, action, ...content) =>
    h(SteadyButton, { key, style, action, meaning: opening.why, off: !opening.id }, content);

  const choice = choicesFor(opening, call).find(({ name }) => name === chosen);
  if (!choice)
    return choicesFor(opening, call).map((one) => {
      const action = () => (one.ask || one.form ? show(one.name) : send(one));
      return steady(one.name, one.style ?? "", action, icon(one.symbol), one.label);
    });
  if (choice.form)
    return h(Form, {
      subject,
      schema: call.schema,
      values: parse(argumentsOf(run, call)),
      label: t("Approve with changes"),
      meaning: opening.why,
      off: !opening.id,
      send: (changes) => decide(run, call, opening, { edit: { [opening.id]: changes } }),
      cancel: () => show(""),
    });
  const onKeyDown = (event) => {
    if (isSend(event) && !event.repeat) send(choice);
    else if (event.key === "Escape" && !event.isComposing) show("");
  };
  return [
    h("input", {
      ref: field,
      value: text,
      placeholder: choice.ask,
      "aria-label": choice.ask,
      onInput: ({ target }) => setText(target.value),
      onKeyDown,
    }),
    button(".quiet", t("Cancel"), () => show("")),
    steady("confirm", ".strong", () => send(choice), choice.label),
  ];
}
