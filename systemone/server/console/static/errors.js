// Errors: their wording, and where they stand on the page.

import { capitalised, h, newId, prose } from "./dom.js";

// The part of a server's message that comes from its schema validator. A remedy follows it.
const VALIDATOR_WORDS = /^(expected `|invalid (enum|RFC)|object (missing|contains)|number out of range).*?; /;

export class Refusal extends Error {
  /**
   * `place` is the part of the request at fault, such as questions.team.criteria, and `range` the
   * text at fault in a JSON editor. `code`, `status`, `id` and `isTooLong` come from the server.
   */
  constructor(message, details = {}) {
    super(message);
    Object.assign(this, details);
  }
}

export const unfitForForm = (place) => new Refusal("The form has no control for this. Change it, or keep to the JSON view.", { place });

/** A message as a sentence to stand beside its field, which makes the path in front of it redundant. */
export function advice({ message, place }, subject = "This") {
  const path = message.startsWith(`${place}: `) ? `${place}: ` : "";
  const text = message
    .slice(path.length)
    .replace(VALIDATOR_WORDS, "")
    .replace(/^(is|has|must|cannot) /, `${subject} $1 `);
  return capitalised(text) + (/[.?]$/.test(text) ? "" : ".");
}

/** Puts a message at the end of `holder`. A `control` is marked and focused, until it is edited. */
export function showError(holder, message, control = null) {
  const note = h("p.error", { id: newId(), role: "alert" }, prose(message));
  holder.append(note);
  control?.setAttribute("aria-invalid", "true");
  control?.setAttribute("aria-describedby", note.id);
  control?.addEventListener("input", () => clearErrors(holder), { once: true });
  control?.focus();
  note.scrollIntoView({ block: "nearest" });
}

export function clearErrors(root) {
  for (const note of root.querySelectorAll(".error")) note.remove();
  for (const control of root.querySelectorAll("[aria-invalid]")) {
    control.removeAttribute("aria-invalid");
    control.removeAttribute("aria-describedby");
  }
}

/**
 * An event handler that ignores events while its action runs, and shows a failure in `holder()`.
 * `control` is marked when the server refuses its value.
 */
export function reporting(holder, action, control = null) {
  let running = false;
  return async (event) => {
    event?.preventDefault();
    if (running) return;
    running = true;
    clearErrors(holder());
    try {
      await action();
    } catch (error) {
      showError(holder(), advice(error), error.status < 500 ? control : null);
    } finally {
      running = false;
    }
  };
}
