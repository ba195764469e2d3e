// The list of runs. Its filters and its page are in the address, so a view can be shared.

import { listRuns, may, query as encode } from "../api.js";
import { h, icon, sync } from "../dom.js";
import { ago, duration, number, t } from "../language.js";
import { poll } from "../live.js";
import { badge, empty, heading, isSend, lookOf, runLink, when } from "../widgets.js";

export async function runsPage({ me, query, signal }) {
  const { status, unknown, caller, thread, before } = query;
  const filters = { status, unknown, caller, thread };
  const link = (changes) => `#/runs?${encode({ ...filters, ...changes })}`;
  const [rows, body, pager] = [h("div"), h("div"), h("div.more")];
  const columns = [
    t("Status"),
    t("Question"),
    t("Caller"),
    t("Calls"),
    t("Tokens"),
    t("Elapsed"),
    t("Started"),
  ];
  const table = h(
    "div.card.runs",
    h(
      "div.run-row.columns",
      columns.map((name) => h("span", name)),
    ),
    rows,
  );

  const nothing = () =>
    before || Object.values(filters).some(Boolean)
      ? empty(
          "search",
          t("No run matches"),
          t("Try other filters."),
          h("a.button", { href: "#/runs" }, t("All runs")),
        )
      : empty(
          "activity",
          t("No runs yet"),
          t("Every question, from the chat or the API, is recorded here."),
          h("a.button.primary", { href: "#/chat" }, t("Ask a question")),
        );

  async function refresh() {
    const { runs, next } = await listRuns({ ...filters, before }, signal);
    sync(
      rows,
      runs.map((run) => [run.id, [run.updated, ago(run.opened)].join(), () => row(run)]),
    );
    sync(body, [["body", runs.length > 0, () => (runs.length ? table : nothing())]]);
    sync(pager, [
      before && [
        "newest",
        0,
        () => h("a.button", { href: link({}) }, icon("arrow-left"), t("Newest")),
      ],
      next && [
        "older",
        next,
        () => h("a.button", { href: link({ before: next }) }, t("Older"), icon("arrow-right")),
      ],
    ]);
  }

  function choice(name, label, changes) {
    const current = (unknown ? "unknown" : (status ?? "all")) === name;
    const href = link({ status: null, unknown: null, ...changes });
    return h("a", { id: `filter-${name}`, href, "aria-current": current && "true" }, label);
  }

  function field(name, label) {
    const apply = ({ target }) => (location.hash = link({ [name]: target.value.trim() }));
    const onkeydown = (event) => isSend(event) && apply(event);
    const oninput = (event) => event.target.value || apply(event);
    return h("input", {
      id: `filter-${name}`,
      type: "search",
      value: filters[name],
      placeholder: label,
      "aria-label": label,
      onkeydown,
      oninput,
    });
  }

  await refresh();
  poll(refresh, signal);
  const seesAll = may(me, "admin") || may(me, "approve");
  const statuses = ["running", "waiting", "done", "failed", "cancelled"];
  return h(
    "div.page",
    heading(
      t("Runs"),
      seesAll ? t("Everyone's runs, newest first.") : t("Your runs, newest first."),
    ),
    h(
      "div.filters",
      h(
        "div.segments",
        choice("all", t("All")),
        statuses.map((name) => choice(name, lookOf(name).label, { status: name })),
        choice("unknown", t("Unknown outcome"), { unknown: true }),
      ),
      h("div.fields", seesAll && field("caller", t("Caller")), field("thread", t("Thread"))),
    ),
    body,
    pager,
  );
}

function row(run) {
  return h(
    "a.run-row",
    { href: runLink(run.id) },
    h("span", badge(run.status)),
    h(
      "span.question",
      h("span", run.question || t("A direct call")),
      run.unknown > 0 && badge("unknown"),
    ),
    h("span.muted", run.caller ?? "–"),
    h("span.muted", number(run.calls)),
    h("span.muted", number(run.usage.input_tokens + run.usage.output_tokens)),
    h("span.muted", run.status === "running" ? "–" : duration(run.updated - run.opened)),
    h("span.muted", when(run.opened)),
  );
}
