// Asks for a key. The address stays as it is, so a link to a run opens that run afterwards.

import { t } from "../language.js";
import { session, signIn } from "../session.js";
import { brand, preferences } from "../shell.js";
import { h, redraw, useLayoutEffect, useRef } from "../view.js";

export function SignInPage({ start }) {
  const [key, lasting] = [useRef(), useRef()];
  useLayoutEffect(() => key.current.focus(), []);

  function onSubmit(event) {
    event.preventDefault();
    const secret = key.current.value.trim();
    session.wrongKey = !/^[ -~]+$/.test(secret); // A header can hold nothing else.
    if (!session.wrongKey) {
      signIn(secret, lasting.current.checked);
      start();
    }
    redraw();
  }

  // No field has a name, so the browser itself could never send the key anywhere.
  const field = h("input", {
    ref: key,
    id: "key",
    type: "password",
    required: true,
    autocomplete: "current-password",
    placeholder: "cs-…",
  });
  const wrong =
    session.wrongKey && h("p.wrong", { role: "alert" }, t("That key was not accepted."));
  return h(
    "main.gate",
    brand(),
    h(
      "form.card",
      { onSubmit },
      h(
        "div",
        h("h1", t("Sign in")),
        h(
          "p.muted",
          t("Use the key that you were given, or the server's own from .callsheet/key."),
        ),
      ),
      h("div.field", h("label", { for: "key" }, t("API key")), field, wrong),
      h(
        "label.choice",
        h("input", { ref: lasting, type: "checkbox" }),
        t("Stay signed in on this device"),
      ),
      h("button.button.primary", t("Sign in")),
    ),
    preferences(),
  );
}
