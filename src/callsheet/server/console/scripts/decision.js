// The card on which a person approves or denies a call, or says what became of an unknown one.

import { may, news, resume } from "./api.js";
import {
  argumentsOf,
  isPending,
  isUnchecked,
  learnedBy,
  pendingOf,
  stateOf,
  stepsOf,
} from "./calls.js";
import { fill, fold, h, icon } from "./dom.js";
import { argumentTable, inPieces, reveal } from "./exact.js";
import { t } from "./language.js";
import { badge, button, isSend, runLink, when } from "./widgets.js";

export const needsPerson = (run, call) => isPending(run, call) || isUnchecked(call);

/** An entry for `sync`. `refresh` is awaited after a decision, and `full` adds the question. */
export function decisionEntry(run, call, options) {
  const version = [stateOf(run, call), call.approved, stepsOf(run, "held", call).length].join();
  return [`decision ${run.id} ${call.id}`, version, () => card(run, call, options)];
}

function card(run, call, { me, refresh, full }) {
  const unknown = call.outcome === "unknown";
  const since = stepsOf(run, unknown ? "result" : "held", call).at(-1).at;
  const declared = run.steps[0].declarations.tools.find(({ name }) => name === call.name);
  const earlier = isPending(run, call) && stepsOf(run, "held", call).at(-2)?.arguments;
  const changed = earlier && earlier !== argumentsOf(run, call);
  const footer = h("footer");

  async function decide(decisions) {
    await resume(run.id, decisions);
    const around = footer.closest("[tabindex]"); // The card is about to be replaced.
    await refresh();
    around?.focus({ preventScroll: true });
    news.dispatchEvent(new Event("moved"));
  }

  if (!needsPerson(run, call)) fill(footer, h("p.verdict", verdictOf(run, call)));
  else if (call.held === "client" && !unknown)
    fill(footer, h("p.muted", t("The program that asked runs this tool itself.")));
  else if (!may(me, "approve"))
    fill(footer, h("p.muted", t("Someone with the approve scope must decide this.")));
  else offer(footer, unknown ? checks(call) : approvals(pendingOf(run, call) ?? call), decide);

  return h(
    `article.card.decision${needsPerson(run, call) ? ".open" : ""}`,
    h(
      "header",
      h("h2", reveal(call.name)),
      badge(stateOf(run, call)),
      full && h("a", { href: runLink(run.id) }, t("View run")),
    ),
    declared?.description && h("p.muted.purpose", declared.description),
    argumentTable(argumentsOf(run, call)),
    h(
      "dl.grounds",
      h("dt", t("Asked by")),
      h("dd", h("strong", reveal(run.caller ?? t("Nobody signed in"))), " · ", when(since)),
      full && run.question && [h("dt", t("Question")), h("dd.asked", inPieces(run.question))],
      h("dt", unknown ? t("What to check") : t("Why it waits")),
      h(
        "dd",
        unknown
          ? t(
              "It started, but nobody knows whether it took effect. Look in the system that it writes to.",
            )
          : whyOf(call),
      ),
    ),
    changed &&
      fold(".aside", [icon("chevron-right"), t("Its arguments before")], () =>
        argumentTable(earlier),
      ),
    footer,
  );
}

// A choice with `ask` takes a line of text first, and is then confirmed.
const approvals = ({ id }) => [
  {
    label: t("Deny"),
    style: "",
    symbol: "x",
    ask: t("Reason, which the model will read"),
    make: (text) => ({ deny: { [id]: text } }),
  },
  { label: t("Approve"), style: ".primary", symbol: "check", make: () => ({ approve: [id] }) },
];

const checks = ({ id }) => [
  {
    label: t("It didn't happen"),
    style: "",
    symbol: "x",
    ask: t("What you found"),
    make: (text) => ({ not_happened: { [id]: text } }),
  },
  {
    label: t("It happened"),
    style: "",
    symbol: "check",
    ask: t("What you found"),
    make: (text) => ({ happened: { [id]: text } }),
  },
];

function offer(footer, choices, decide) {
  function confirm({ label, ask, make }) {
    const back = () => offer(footer, choices, decide).firstChild.focus();
    const onkeydown = (event) => {
      if (isSend(event)) send.click();
      else if (event.key === "Escape" && !event.isComposing) back();
    };
    const text = h("input", { placeholder: ask, "aria-label": ask, onkeydown });
    const send = button(".strong", label, () => decide(make(text.value.trim())));
    fill(footer, text, button(".quiet", t("Cancel"), back), send);
    text.focus();
    footer.scrollIntoView({ block: "nearest" });
  }
  const choose = (choice) => (choice.ask ? confirm(choice) : decide(choice.make()));
  return fill(
    footer,
    choices.map((one) => button(one.style, [icon(one.symbol), one.label], () => choose(one))),
  );
}

export function whyOf({ why }) {
  const confidence = /\d\.\d+/.exec(why)?.[0];
  return confidence ? t(why.replace(confidence, "{confidence}"), { confidence }) : t(why);
}

export function decidedBy({ approved, by, reason, result }) {
  const name = by ?? t("a program");
  if (result !== null) return t("Answered by {name}", { name });
  return (
    (approved ? t("Approved by {name}", { name }) : t("Denied by {name}", { name })) +
    (reason ? ` · ${reason}` : "")
  );
}

function verdictOf(run, call) {
  const [late, decided] = ["late", "decided"].map((kind) => stepsOf(run, kind, call).at(-1));
  if (late) return `${learnedBy(late)} · ${late.text}`;
  return decided ? decidedBy(decided) : t("The run was stopped.");
}
