// What is shown in place of a page that needs an account: the sign-in, or how to turn keys on.

import { copyButton, h, icon, prose } from "./dom.js";
import { reporting } from "./errors.js";
import { signIn } from "./session.js";

const FIRST_KEY = "systemone keys create --account my-team";

export function signInPage() {
  const key = h("input", { type: "password", required: true, placeholder: "so_…", autocomplete: "off" });
  const field = h("div", h("label", h("span", "API key"), key));
  const onsubmit = reporting(() => field, () => signIn(key.value), key);
  return h(
    "form.card.entrance",
    { onsubmit },
    icon("key"),
    h("h1", "Sign in"),
    h("p.muted", prose("This server has keys on. Its owner makes them with `systemone keys create`.")),
    field,
    h("button.primary", "Sign in"),
  );
}

export function keysOffPage() {
  return h(
    "div.card.entrance",
    icon("key"),
    h("h1", "Keys are off"),
    h(
      "p.muted",
      "Anyone who can reach this server can use it, and no usage is recorded. " +
        "To give each team its own keys, credits and rate limit, make the first key on the server:",
    ),
    h("pre", FIRST_KEY),
    copyButton(() => FIRST_KEY, "Copy the command"),
    h("p.note", prose("If the server was started with `--data-dir`, add the same here. Keys then stay on for good.")),
  );
}
