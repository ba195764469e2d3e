// Asks for a key. The address stays as it is, so a link to a run opens that run afterwards.

import { h } from "../dom.js";
import { t } from "../language.js";
import { remember } from "../saved.js";
import { brand, preferences } from "../shell.js";

export function signInPage(refused, restart) {
  // No field has a name, so the browser itself could never send the key anywhere.
  const key = h("input", {
    id: "key",
    type: "password",
    required: true,
    autocomplete: "current-password",
    placeholder: "cs-…",
  });
  const lasting = h("input", { type: "checkbox" });
  const wrong = h("p.wrong", { role: "alert", hidden: !refused }, t("That key was not accepted."));

  function onsubmit(event) {
    event.preventDefault();
    const secret = key.value.trim();
    wrong.hidden = /^[ -~]+$/.test(secret); // A header can hold nothing else.
    if (!wrong.hidden) return;
    remember("key", secret, lasting.checked);
    restart();
  }

  return h(
    "main.gate",
    brand(),
    h(
      "form.card",
      { onsubmit },
      h(
        "div",
        h("h1", t("Sign in")),
        h("p.muted", t("Use the key that the server printed, or the one that you were given.")),
      ),
      h("div.field", h("label", { for: "key" }, t("API key")), key, wrong),
      h("label.choice", lasting, t("Stay signed in on this device")),
      h("button.button.primary", t("Sign in")),
    ),
    h("div.preferences", preferences(restart)),
  );
}
