// New keys. Each stays above every page until it is dismissed, because it cannot be shown again.

import { copyButton, h, pin } from "./dom.js";

const panels = new Map();
const uncopied = new Set();

export function showSecret(key, name, account) {
  const copy = copyButton(() => key);
  const panel = h(
    "section.card.fresh",
    { "aria-label": "New key", oncopy: () => uncopied.delete(key) },
    h("p", "New key ", name && [h("strong", name), " "], "for ", h("strong", account), ". Copy it now: it cannot be shown again."),
    h("div.row", h("code.secret", key), copy, h("button", { onclick: () => dismiss(key) }, "Dismiss")),
  );
  copy.addEventListener("click", () => uncopied.delete(key));
  panels.set(key, panel);
  uncopied.add(key);
  pin(panel);
  copy.focus();
}

/** Takes a key, or its id, with which the key begins. */
export function dismiss(id) {
  for (const [key, panel] of panels) {
    if (!key.startsWith(id)) continue;
    panel.remove();
    panels.delete(key);
    uncopied.delete(key);
  }
}

addEventListener("beforeunload", (event) => uncopied.size > 0 && event.preventDefault());
