// The list of runs. Its filters and its page are in the address, so a view can be shared.

import { query as encode } from "../api.js";
import { duration, number, t } from "../language.js";
import { may } from "../session.js";
import { useList } from "../store.js";
import { h, icon, useLayoutEffect, useState } from "../view.js";
import { badge, empty, heading, isSend, lookOf, missing, runLink, when } from "../widgets.js";
import { callerOf } from "../wording.js";

const STATUSES = ["running", "waiting", "done", "failed", "cancelled"];
const linkTo = (filters) => `#/runs?${encode(filters)}`;

export function RunsPage({ query }) {
  const { status, unknown, tenant, caller, thread, before } = query;
  const filters = { status, unknown, tenant, caller, thread };
  const { copy, items } = useList("runs", { ...filters, before });
  const next = copy.data?.next;
  const seesAll = may("admin") || may("approve");
  const filtered = Boolean(before || encode(filters));
  return h(
    "div.page",
    heading(
      t("Runs"),
      seesAll ? t("Everyone's runs, newest first.") : t("Your runs, newest first."),
    ),
    h(Filters, { filters, seesAll }),
    !copy.data ? missing(copy) : items.length ? table(items) : nothing(filtered),
    h(
      "div.more",
      before && h("a.button", { href: linkTo(filters) }, icon("arrow-left"), t("Newest")),
      next &&
        h(
          "a.button",
          { href: linkTo({ ...filters, before: next }) },
          t("Older"),
          icon("arrow-right"),
        ),
    ),
  );
}

/** What is typed in a field goes along with whichever filter is set next. */
function Filters({ filters, seesAll }) {
  const { status, unknown, tenant = "", caller = "", thread = "" } = filters;
  const [typed, setTyped] = useState({ tenant, caller, thread });
  useLayoutEffect(() => setTyped({ tenant, caller, thread }), [tenant, caller, thread]);
  const link = (changes) =>
    linkTo({
      status,
      unknown,
      tenant: typed.tenant.trim(),
      caller: typed.caller.trim(),
      thread: typed.thread.trim(),
      ...changes,
    });

  function choice(name, label, changes) {
    const current = (unknown ? "unknown" : (status ?? "all")) === name;
    const href = link({ status: null, unknown: null, ...changes });
    return h("a", { href, "aria-current": current ? "true" : null }, label);
  }

  function field(name, label) {
    const apply = ({ target }) => (location.hash = link({ [name]: target.value.trim() }));
    function onInput(event) {
      setTyped({ ...typed, [name]: event.target.value });
      if (!event.target.value) apply(event);
    }
    return h("input", {
      type: "search",
      value: typed[name],
      placeholder: label,
      "aria-label": label,
      onKeyDown: (event) => isSend(event) && apply(event),
      onInput,
    });
  }

  return h(
    "div.filters",
    h(
      "div.segments",
      choice("all", t("All")),
      STATUSES.map((name) => choice(name, lookOf(name).label, { status: name })),
      choice("unknown", t("Unknown outcome"), { unknown: true }),
    ),
    h(
      "div.fields",
      tenant && field("tenant", t("Tenant")),
      seesAll && field("caller", t("Caller")),
      field("thread", t("Thread")),
    ),
  );
}

function nothing(filtered) {
  if (filtered) {
    const all = h("a.button", { href: "#/runs" }, t("All runs"));
    return empty("search", t("No run matches"), t("Try other filters."), all);
  }
  return empty(
    "activity",
    t("No runs yet"),
    t("Every question, from the chat or the API, is recorded here."),
    h("a.button.primary", { href: "#/chat" }, t("Ask a question")),
  );
}

function table(runs) {
  const columns = [
    t("Status"),
    t("Question"),
    t("Caller"),
    t("Calls"),
    t("Tokens"),
    t("Elapsed"),
    t("Started"),
  ];
  const head = h(
    "div.run-row.columns",
    columns.map((name) => h("span", name)),
  );
  return h("div.card.runs", head, h("div", runs.map(row)));
}

function row(run) {
  return h(
    "a.run-row",
    { key: run.id, href: runLink(run.id) },
    h("span", badge(run.status)),
    h(
      "span.question",
      h("span", run.question || t("A direct call")),
      run.unknown > 0 && badge("unknown"),
    ),
    h("span.muted", callerOf(run) ?? "–"),
    h("span.muted", number(run.calls)),
    h("span.muted", number(run.usage.input_tokens + run.usage.output_tokens)),
    h("span.muted", run.status === "running" ? "–" : duration(run.updated - run.opened)),
    h("span.muted", when(run.opened)),
  );
}
