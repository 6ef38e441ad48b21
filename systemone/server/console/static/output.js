// The playground's right half: the answers, the raw response, and the request as code.

import { drawAnswers } from "./answers.js";
import { copyButton, fill, h, icon, prose, segmented } from "./dom.js";
import { parse, pretty } from "./json.js";
import { SNIPPETS, abridged } from "./snippets.js";

export class Output {
  #body = h("div.outcome");
  #announcer = h("p.hidden", { role: "status" });
  #result = null;
  #problem = null;

  /** `request` gives the request as it stands, or throws. */
  constructor(request, keysOn) {
    Object.assign(this, { request, keysOn });
    const views = ["Answers", "Response", ...Object.keys(SNIPPETS)];
    this.view = segmented("Show", views, (view) => void this.#draw(view));
    this.element = h("section.card.output", { "aria-label": "Result" }, h("div.bar", this.view), this.#body, this.#announcer);
  }

  /** With neither a result nor a problem, it is empty again. */
  show(result = null, problem = null) {
    [this.#result, this.#problem] = [result, problem];
    if (problem || (result && this.view.chosen in SNIPPETS)) this.view.select("Answers");
    this.#announcer.textContent = result ? `Answered in ${Math.round(result.ms)} milliseconds` : "";
    this.#draw(this.view.chosen);
  }

  requestChanged() {
    if (this.view.chosen in SNIPPETS) this.#draw(this.view.chosen);
  }

  #draw(view) {
    fill(this.#body, view in SNIPPETS ? this.#snippet(view) : this.#outcome(view));
  }

  #outcome(view) {
    if (this.#problem) {
      const { code, message } = this.#problem;
      return h("div.problem", { role: "alert" }, h("strong", code ?? "No answer"), h("p", prose(message)));
    }
    if (!this.#result) return empty("Run the request to see its answers", "Every option gets a probability.");
    if (view === "Response") return code(pretty(parse(this.#result.text)), "Copy the response");
    return [drawAnswers(this.#result), h("p.note.trace", "Request ", h("code", this.#result.id))];
  }

  #snippet(language) {
    try {
      const url = new URL("v1/systemone", document.baseURI).href;
      return code(SNIPPETS[language](url, this.request(), this.keysOn()), `Copy as ${language}`);
    } catch (refusal) {
      return empty("The request is not ready", prose(refusal.message));
    }
  }
}

const empty = (title, text) => h("div.empty", icon("bars"), h("strong", title), h("p.muted", text));
const code = (text, label) => h("div.snippet", copyButton(() => text, label), h("pre", { tabIndex: 0 }, abridged(text)));
