// The caller's tools: how each has fared, and what the model is told of it.

import { block } from "../exact.js";
import { stringify } from "../json.js";
import { duration, number, t } from "../language.js";
import { useCopy } from "../store.js";
import { fold, Fragment, h, icon, useState } from "../view.js";
import { empty, facts, heading, labelled, missing, tag } from "../widgets.js";

export function ToolsPage() {
  const copy = useCopy("tools", () => 10);
  const [words, setWords] = useState("");
  const about = t("What the model can call for you. The figures cover the latest 1,000 runs.");
  const page = (search, ...content) => h("div.page", heading(t("Tools"), about, search), content);
  if (!copy.data) return page(null, missing(copy));
  const { tools, declarations } = copy.data;
  if (!tools.length)
    return page(
      null,
      empty("wrench", t("No tools"), t("The agent has none, or none that your key may use.")),
    );
  const found = tools.filter(({ name, description }) =>
    `${name} ${description}`.toLowerCase().includes(words.trim().toLowerCase()),
  );
  const search = h("input", {
    type: "search",
    placeholder: t("Find a tool"),
    "aria-label": t("Find a tool"),
    onInput: ({ target }) => setWords(target.value),
  });
  return page(
    search,
    h(
      "div.stack",
      found.map((tool) => h(Fragment, { key: tool.name }, card(tool))),
      !found.length && empty("search", t("No tool matches"), t("Try other words.")),
    ),
    fold(".aside", [icon("chevron-right"), t("Exactly what the model is sent")], () =>
      block(stringify(declarations)),
    ),
  );
}

function card(tool) {
  const { calls = 0, errors, mean_seconds: mean, max_seconds: most } = tool.stats ?? {};
  const rate = calls > 0 && `${Number(((100 * errors) / calls).toFixed(1))}%`;
  const approval = { always: t("Needs approval"), sometimes: t("May need approval") }[
    tool.approval
  ];
  const summary = [
    icon("chevron-right"),
    h(
      "div.identity",
      h(
        "div.tags",
        h("h2", tool.name),
        tool.read_only ? tag(t("Read-only")) : tag(t("Writes"), "busy"),
        tool.idempotent && !tool.read_only && tag(t("Idempotent")),
        approval && tag(approval, "warn"),
        tool.scope && tag(t("Scope: {scope}", { scope: tool.scope })),
      ),
      h("p.muted", tool.description),
    ),
    facts([
      [t("Calls"), number(calls)],
      [t("Errors"), errors ? h("span.wrong", rate) : rate || "–"],
      [t("Mean"), mean == null ? "–" : duration(mean)],
      [t("Slowest"), most == null ? "–" : duration(most)],
    ]),
  ];
  const details = () =>
    h(
      "div.call-details",
      labelled(t("Parameters"), parameters(tool.parameters)),
      labelled("JSON Schema", block(stringify(tool.parameters))),
    );
  return fold(".card.tool", summary, details);
}

function parameters({ properties = {}, required = [] }) {
  const rows = Object.entries(properties).map(([name, schema]) =>
    h(
      "li",
      h(
        "div.tags",
        h("code", name),
        h("span.muted", typeOf(schema)),
        !required.includes(name) && tag(t("Optional")),
      ),
      schema.description && h("p.muted", String(schema.description)),
    ),
  );
  return rows.length ? h("ul.parameters", rows) : h("p.muted", t("No arguments."));
}

function typeOf(schema) {
  const choices = schema.enum?.map(stringify) ?? (schema.anyOf ?? schema.oneOf)?.map(typeOf);
  if (choices) return choices.join(" | ");
  if (schema.items) return `[${typeOf(schema.items)}]`;
  return [schema.type ?? schema.$ref?.split("/").at(-1) ?? "any"].flat().join(" | ");
}
