// The playground's right half: the answers, the raw response, and the request as code.

import { drawAnswers } from "./answers.js";
import { BASE_URL } from "./api.js";
import { codeBlock, fill, h, icon, prose, segmented } from "./dom.js";
import { advice } from "./errors.js";
import { fromTree, parse, pretty, same } from "./json.js";
import { SNIPPETS } from "./snippets.js";

export class Output {
  #body = h("div.outcome");
  #announcer = h("p.hidden", { role: "status" });
  #stale = h("p.notice", { role: "status", hidden: true }, "The request has changed since these answers. Run it again to update them.");
  #busy;
  #result = null;
  #problem = null;
  // Whether a later run has ended with no answers.
  #isEarlier = false;

  /** `request` gives the request as it stands, with what a snippet needs, or throws. */
  constructor(request, cancel) {
    this.request = request;
    this.view = segmented("Show", ["Answers", "Response", ...Object.keys(SNIPPETS)], (view) => void this.#draw(view));
    this.#busy = h("div.bar.waiting", { role: "status" }, h("span"), h("button", { onclick: cancel }, "Cancel"));
    const parts = [h("div.bar", this.view), this.#busy, this.#stale, this.#body, this.#announcer];
    this.element = h("section.card.output", { "aria-label": "Result" }, parts);
    this.clear();
  }

  clear() {
    [this.#result, this.#problem] = [null, null];
    this.#draw(this.view.chosen);
  }

  show(result) {
    [this.#result, this.#problem, this.#isEarlier] = [{ ...result, tree: parse(result.text) }, null, false];
    if (this.view.chosen in SNIPPETS) this.view.select("Answers");
    this.#announcer.textContent = `Answered in ${Math.round(result.ms)} milliseconds`;
    this.#draw(this.view.chosen);
  }

  /** Earlier answers are folded away and kept, since they were paid for. With null, the cause is shown elsewhere. */
  showFailure(refusal) {
    [this.#problem, this.#isEarlier] = [refusal, true];
    this.#announcer.textContent = "";
    if (refusal) this.view.select("Answers");
    this.#draw(this.view.chosen);
    this.#body.scrollTop = 0;
  }

  setBusy(busy, text = "Waiting for the answers…") {
    this.#busy.firstChild.textContent = text;
    this.element.ariaBusy = String(busy);
    this.#busy.hidden = !busy;
    this.#markStale(this.view.chosen);
  }

  requestChanged() {
    if (this.view.chosen in SNIPPETS) this.#draw(this.view.chosen);
    else this.#markStale(this.view.chosen);
  }

  #markStale(view) {
    const stale = Boolean(this.#result) && !this.#isEarlier && !(view in SNIPPETS) && !this.#answersFit();
    this.#stale.hidden = !stale || !this.#busy.hidden;
    this.#body.classList.toggle("stale", stale);
  }

  #answersFit() {
    try {
      return same(this.request().body, this.#result.body);
    } catch {
      return false;
    }
  }

  #draw(view) {
    fill(this.#body, view in SNIPPETS ? this.#snippet(view) : [this.#problem && problem(this.#problem), this.#answers(view)]);
    this.#markStale(view);
  }

  #answers(view) {
    if (!this.#result) return !this.#problem && empty("Run the request to see its answers", "Every option gets a probability.");
    const { tree, id } = this.#result;
    const shown =
      view === "Response"
        ? codeBlock(pretty(tree), "Copy the response")
        : [drawAnswers({ ...this.#result, response: fromTree(tree) }), h("p.note.trace", "Request ", h("code", id))];
    return this.#isEarlier ? h("details.earlier", h("summary", "The answers of an earlier run"), shown) : shown;
  }

  #snippet(language) {
    try {
      const request = this.request();
      const code = (body) => SNIPPETS[language]({ ...request, body, url: BASE_URL + request.path });
      return codeBlock(code(abridged(request.body)), `Copy as ${language}`, () => code(request.body));
    } catch (refusal) {
      return empty("The request is not ready", prose(`${advice(refusal)} Press Run to go to the field.`));
    }
  }
}

/** For the screen only: what is copied has its images whole. */
const abridged = (body) => (body.has("images") ? new Map(body).set("images", body.get("images").map((url) => `${url.slice(0, 40)}…`)) : body);

const empty = (title, text) => h("div.empty", icon("bars"), h("strong", title), h("p.muted", text));

function problem(refusal) {
  const { code, id } = refusal;
  const message = advice({ message: refusal.message.replace(/^body: its/, "the request's").replace(/^credits: /, "") });
  return h("div.problem", { role: "alert" }, h("strong", code ?? "No answer"), h("p", prose(message)), id && h("p.note", "Request ", h("code", id)));
}
