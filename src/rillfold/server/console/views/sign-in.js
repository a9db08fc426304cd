// Asking for the key.

import { key } from "lib/api.js";
import { h } from "lib/dom.js";
import { field, form, input, notice } from "lib/parts.js";

export function signIn(refused, onKey) {
  const submit = (given) => {
    key.set(given.key.trim());
    onKey();
  };
  const control = input("key", null, {
    type: "password",
    required: true,
    autocomplete: "current-password",
    pattern: String.raw`\s*[!-~]+\s*`,
    title: "A key is made of ASCII letters, digits and punctuation.",
  });
  return form(
    "card.sign-in",
    submit,
    h("h1", "Sign in"),
    h("p.muted", "Enter this server's API key, or its read-only key. Only this tab remembers it."),
    refused && notice("bad", "The server refused that key."),
    field("Key", control),
    h("button.primary", "Open the console"),
  );
}
