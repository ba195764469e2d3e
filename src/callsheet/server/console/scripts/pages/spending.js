// What the models were paid in one month, by day, caller and model. The month is in the address.

import { now, query as encode } from "../api.js";
import { dollars, language, number, t } from "../language.js";
import { may } from "../session.js";
import { useCopy } from "../store.js";
import { h, icon } from "../view.js";
import { empty, facts, heading, missing, tag } from "../widgets.js";
import { callerOf } from "../wording.js";

/** Budgets go by days and months in UTC, so this page does too. */
const dayOf = (date) => date.toISOString().slice(0, 10);
const monthOf = (date) => dayOf(date).slice(0, 7);
const named = (date, parts) => date.toLocaleDateString(language(), { ...parts, timeZone: "UTC" });

export function SpendingPage({ query }) {
  const current = monthOf(new Date(now() * 1000));
  const shown = /^2\d{3}-(0[1-9]|1[0-2])$/.test(query.month) ? query.month : current;
  const [year, month] = shown.split("-").map(Number);
  const dayAt = (months, day = 1) => new Date(Date.UTC(year, month - 1 + months, day));
  const days = { since: dayOf(dayAt(0)), until: dayOf(dayAt(1, 0)) };
  const copy = useCopy(`spending?${encode(days)}`, () => 15);
  const step = (months, symbol, label) =>
    h(
      "a.button.small",
      { href: `#/spending?month=${monthOf(dayAt(months))}`, "aria-label": label },
      icon(symbol),
    );
  return h(
    "div.page",
    heading(
      t("Spending"),
      may("admin")
        ? t("What everyone's runs cost, by days in UTC. Deleted runs still count.")
        : t("What your runs cost, by days in UTC. Deleted runs still count."),
      h(
        "div.months",
        step(-1, "arrow-left", t("Earlier month")),
        h("span", named(dayAt(0), { year: "numeric", month: "long" })),
        shown < current && step(1, "arrow-right", t("Later month")),
      ),
    ),
    copy.data ? report(copy.data, shown === current) : missing(copy),
  );
}

function report({ by_day: days, by_caller: callers, by_model: models, budget, spent }, isCurrent) {
  const sum = (field) => days.reduce((total, line) => total + Number(line[field]), 0);
  const used = budget && { spent: dollars(spent), budget: dollars(budget) };
  const figures = facts([
    [t("Cost"), days.length > 0 && costOf(totalsOf(sum))],
    [t("Requests"), days.length > 0 && number(sum("requests"))],
    [t("Your budget"), isCurrent && used && t("{spent} of {budget}", used)],
  ]);
  if (!days.length) {
    const why = t("No model was paid in this month, or the model has no price.");
    return [used && figures, empty("dollar-sign", t("No spending"), why)];
  }
  const day = ({ name }) => named(new Date(name), { dateStyle: "medium" });
  const caller = ({ name, tenant }) => (name ? callerOf({ caller: name, tenant }) : "–");
  return [
    figures,
    table(t("By day"), days, day),
    may("admin") && table(t("By caller"), callers, caller),
    table(t("By model"), models, ({ name }) => name),
  ];
}

const totalsOf = (sum) => ({
  cost: sum("cost"),
  requests: sum("requests"),
  unpriced: sum("unpriced"),
});

/** A request with no price is not free, so a sum that leaves some out says so. */
function costOf({ cost, requests, unpriced }) {
  if (Number(unpriced) === Number(requests)) return t("No price");
  return Number(unpriced) ? `≥ ${dollars(cost)}` : dollars(cost);
}

function table(title, lines, nameOf) {
  const most = Math.max(...lines.map(({ cost }) => Number(cost))) || 1;
  const row = (line) =>
    h(
      "tr",
      h("th", { scope: "row", title: nameOf(line) }, nameOf(line)),
      h("td.share", h("i", { style: { "--width": Number(line.cost) / most } })),
      h("td.muted", number(line.requests)),
      h("td.muted", number(Number(line.input_tokens) + Number(line.output_tokens))),
      h("td", Number(line.unpriced) ? tag(costOf(line), "warn") : costOf(line)),
    );
  const columns = [title, "", t("Requests"), t("Tokens"), t("Cost")];
  const head = columns.map((name) => h("th", { scope: "col" }, name));
  return h(
    "div.card.spending",
    h("table", { "aria-label": title }, h("thead", h("tr", head)), h("tbody", lines.map(row))),
  );
}
