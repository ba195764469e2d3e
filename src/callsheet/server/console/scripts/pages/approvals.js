// The inbox: one column of cards. A card keeps its place, and new ones come last.

import { everyCall, openingOf } from "../calls.js";
import { placedCard } from "../decision.js";
import { t } from "../language.js";
import { useKept } from "../steady.js";
import { useList, useRuns } from "../store.js";
import { h } from "../view.js";
import { button, empty, heading, missing, skeleton } from "../widgets.js";

const PAGE = 20;
const SETTLED_SECONDS = 30; // Settled cards pile up, so their runs are read less often.

/** The runs that need a person, by id: first those that wait, then those with an unknown outcome. */
export function useInbox(seconds) {
  const lists = [
    useList("runs", { for_person: true, limit: PAGE }, seconds),
    useList("runs", { unknown: true, limit: PAGE }, seconds),
  ];
  return {
    lists,
    listed: new Map(lists.flatMap(({ items }) => items.map((run) => [run.id, run]))),
  };
}

export function ApprovalsPage() {
  const { lists, listed } = useInbox();
  const unread = lists.find(({ copy }) => !copy.data || copy.error)?.copy;
  const loaded = lists.every(({ copy }) => copy.data);
  const ids = useKept(loaded ? listed.keys() : []);
  const copies = useRuns(ids, [...listed.values()], SETTLED_SECONDS);
  // Cards wait for every run to be read, or they would come in the order of the answers.
  const isRead = ids.every((id) => copies.get(id).data || copies.get(id).error);
  const cards = useKept(isRead ? ids.flatMap((id) => openCalls(copies.get(id).data)) : []);
  const more = lists.filter(({ showMore }) => showMore);
  const showMore = () => Promise.all(more.map((list) => list.showMore()));

  function card(key) {
    const [runId, callId] = JSON.parse(key);
    return placedCard(copies.get(runId).data, callId, { key, full: true });
  }

  /** "Nothing needs you" is said only on the word of a server that has just answered. */
  function withoutCards() {
    const failed = unread ?? [...copies.values()].find(({ error }) => error?.passing);
    if (failed) return missing(failed);
    if (!isRead) return skeleton();
    return empty(
      "shield-check",
      t("Nothing needs you"),
      t("Calls that wait for approval, and writes whose outcome is unknown, appear here."),
    );
  }

  return h(
    "div.page.narrow",
    heading(
      t("Approvals"),
      t("A waiting call runs only once a person approves it, with exactly these arguments."),
    ),
    cards.length ? h("div.stack.tray", cards.map(card)) : withoutCards(),
    more.length > 0 && h("div.more", button("", t("Show more"), showMore)),
  );
}

function openCalls(run) {
  const needsPerson = (call) => !["client", "ask", "later"].includes(openingOf(run, call)?.kind ?? "client");
  const calls = run ? everyCall(run).filter(needsPerson) : [];
  return calls.map((call) => JSON.stringify([run.id, call.id]));
}
