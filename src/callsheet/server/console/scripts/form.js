// A form made from a JSON Schema, for an edit or an answer. It only turns text into JSON values.
// The server does the checking, and says what is wrong.

import { reveal } from "./exact.js";
import { parse, stringify } from "./json.js";
import { t } from "./language.js";
import { useDraft } from "./saved.js";
import { SteadyButton } from "./steady.js";
import { h } from "./view.js";
import { button, isSend } from "./widgets.js";

/** The plain schemas of which a value must fit one, without references and unions. */
function optionsOf(schema, root, depth = 0) {
  if (!schema || depth > 8) return [];
  const named = schema.$ref && root.$defs?.[schema.$ref.split("/").at(-1)];
  const inner = named ? [named] : (schema.anyOf ?? schema.oneOf);
  return inner ? inner.flatMap((one) => optionsOf(one, root, depth + 1)) : [schema];
}

function choicesOf(option) {
  if ("const" in option) return [option.const];
  return option.enum ?? { boolean: [true, false], null: [null] }[option.type];
}

/** What a field shows, and how its text is read. `value` is undefined if it has none yet. */
function fieldOf(name, schema, root, value) {
  const options = optionsOf(schema, root).filter((one) => typeof one === "object");
  const types = options.flatMap(({ type }) => type ?? []);
  const lists = options.map(choicesOf);
  const choices = lists.length > 0 && lists.every(Boolean) && lists.flat().map(stringify);
  const isStructure = value?.constructor === Object || Array.isArray(value);
  const isText = !choices && !isStructure && (types.includes("string") || typeof value === "string");
  const shown = isText && typeof value === "string" ? value : value === undefined ? "" : stringify(value);
  const isLong = shown.includes("\n") || types.includes("object") || types.includes("array");
  function read(text) {
    if (isText && !(text === "null" && types.includes("null"))) return text;
    try {
      return parse(text);
    } catch {
      return text;
    }
  }
  return { name, shown, choices, isLong, read, about: schema.description };
}

/** An object has a field for each of its properties. Any other value has one, with no name. */
function fieldsOf(schema, values) {
  const [only, other] = optionsOf(schema, schema);
  const properties = (!other && only?.properties) || (values && {});
  if (!properties) return [fieldOf(null, schema, schema)];
  const [declared, given] = [properties, values ?? {}].map((one) => new Map(Object.entries(one)));
  const names = new Set([...declared.keys(), ...given.keys()]);
  return [...names].map((name) => fieldOf(name, declared.get(name) ?? {}, schema, given.get(name)));
}

/** Whether a line of text in a chat is a natural way to give a value of this schema. */
export function isTypable(schema) {
  const [field] = fieldsOf(schema);
  return field?.name === null && !field.isLong && !field.choices;
}

/**
 * `send` gets the value, or for an object only the fields that differ from `values`. The draft is
 * kept afterwards, since the server may refuse it.
 */
export function Form({ subject, schema, values, label, meaning, off, send, cancel }) {
  const [draft, setDraft] = useDraft(`form ${subject}`);
  const typed = new Map(parse(draft || "[]"));
  const fields = fieldsOf(schema, values);
  const textOf = ({ name, shown }) => typed.get(name) ?? shown;
  const changed = () => fields.filter((field) => textOf(field) !== field.shown);

  function submit() {
    const pairs = changed().map((field) => [field.name, field.read(textOf(field))]);
    if (off) return;
    if (fields[0]?.name !== null) send(Object.fromEntries(pairs));
    else if (pairs.length) send(pairs[0][1]);
  }

  function control(field) {
    const onInput = ({ target }) => setDraft(stringify([...typed.set(field.name, target.value)]));
    const common = { value: textOf(field), onInput, title: field.about };
    const onKeyDown = (event) => isSend(event) && !event.repeat && submit();
    if (!field.choices) return field.isLong ? h("textarea", common) : h("input", { ...common, onKeyDown });
    const words = (text) => ({ true: t("Yes"), false: t("No") })[text] ?? text.replace(/^"|"$/g, "");
    const option = (text) => h("option", { value: text }, words(text));
    return h("select", common, [...new Set([field.shown, ...field.choices])].map(option));
  }

  const row = (field) =>
    h("label", h("span", field.name === null ? t("Your answer") : reveal(field.name)), control(field));
  return h(
    "div.form",
    fields.map(row),
    h(
      "div.form-buttons",
      cancel && button(".quiet", t("Cancel"), cancel),
      h(SteadyButton, { style: ".primary", meaning, off, action: submit }, label),
    ),
  );
}
