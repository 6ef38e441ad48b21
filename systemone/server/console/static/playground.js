// Runs the request in the form. It is built once, so its work outlasts a visit to another page.

import { get, send } from "./api.js";
import { fill, h, heading, icon, iconButton } from "./dom.js";
import { Draft } from "./draft.js";
import { clearErrors } from "./errors.js";
import { examplesFor } from "./examples.js";
import { write } from "./json.js";
import { Output } from "./output.js";
import { RequestForm } from "./request.js";
import { refreshSession } from "./session.js";
import { TASKS, taskOf } from "./tasks.js";

const POLL_MS = 2000;
const SHORTCUT = /Mac|iP/.test(navigator.platform) ? "⌘ ↵" : "Ctrl ↵";

let playground;

export async function playgroundPage({ account }) {
  const status = await get("status");
  playground ??= new Playground(status, account?.id);
  playground.update(status);
  return playground.element;
}

class Playground {
  // Its id, or undefined with keys off.
  #account;
  #running = null;
  #poll = null;
  #undo = h("button.quiet.undo", { type: "button", onclick: () => this.draft.undo() }, icon("undo"), h("span", "Undo"));
  #redo = iconButton("redo", "Redo", () => this.draft.redo());
  #runButton = h("button.primary.run");
  #examples = h("div.examples", { role: "group", "aria-label": "Examples" });
  #notice = h("p.notice", { role: "status", hidden: true }, "The model is loading. You can write a request meanwhile.");

  constructor({ models }, account) {
    this.#account = account;
    this.form = new RequestForm(models, {
      buttons: [this.#undo, this.#redo, this.#runButton],
      onremove: (action, removal) => this.draft.removed(action, removal),
      onchange: () => this.#changed(),
      onsubmit: (event) => this.#run(event),
    });
    this.draft = new Draft(this.form, account);
    this.form.element.addEventListener("input", () => this.draft.edited(), { capture: true });
    const request = () => ({ ...TASKS[this.form.task.chosen], body: this.form.value(), keysOn: Boolean(this.#account) });
    this.output = new Output(request, () => {
      this.#cancel();
      this.output.showFailure(null);
    });
    this.element = h(
      "div.playground",
      heading("Playground", "A state and typed questions in, probabilities out.", this.#examples),
      this.#notice,
      h("div.halves", this.form.element, this.output.element),
    );
    this.form.sections.images.listen(this.element);
    document.addEventListener("keydown", (event) => {
      if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && this.element.isConnected) this.#run(event);
    });
    if (!this.draft.open()) {
      this.draft.replace(null, Object.keys(this.form.sections), () => this.form.clear());
      for (const example of examplesFor(models).slice(0, 1)) this.#load(example, null);
    }
    this.#setRunning(null);
    this.#changed();
  }

  /** A model's card is complete only once it has loaded, so this asks again until then. */
  update(status) {
    this.form.setModels(status.models);
    this.#notice.hidden = status.ready;
    const chip = (example) => h("button.chip", { onclick: () => this.#load(example, `loading the example ${example.title}`) }, example.title);
    fill(this.#examples, h("span.muted", "Examples"), examplesFor(status.models).map(chip));
    clearTimeout(this.#poll);
    if (status.ready) return;
    const again = () => get("status").then((latest) => this.update(latest), () => (this.#notice.hidden = true));
    this.#poll = setTimeout(again, POLL_MS);
  }

  #load(example, action) {
    this.draft.replace(action, TASKS[taskOf(example)].keys, () => this.form.load(example));
    this.#cancel();
    this.output.clear();
    this.#changed();
  }

  #changed() {
    const [undo, redo] = this.draft.steps;
    Object.assign(this.#undo, { hidden: !undo, title: `Undo ${undo}` });
    Object.assign(this.#redo, { hidden: !redo, title: `Redo ${redo}` });
    this.draft.changed();
    this.output.requestChanged();
  }

  /** One run at a time: each is charged, so a second press neither repeats nor restarts it. */
  async #run(event) {
    event.preventDefault();
    if (this.#running) return;
    const run = new AbortController();
    this.#setRunning(run);
    clearErrors(this.form.element);
    try {
      await this.form.sections.images.ready;
      this.output.show(await this.#send(run.signal));
      this.#reveal();
    } catch (refusal) {
      if (!run.signal.aborted) this.#showRefusal(refusal);
    } finally {
      if (this.#running === run) this.#setRunning(null);
      if (this.#account) refreshSession();
    }
  }

  async #send(signal) {
    const [body, { endpoint }] = [this.form.value(), TASKS[this.form.task.chosen]];
    for (;;) {
      try {
        const started = performance.now();
        const { text, headers } = await send("POST", endpoint, write(body), signal);
        const [id, credits] = ["X-Request-Id", "X-System-One-Credits"].map((name) => headers.get(name));
        return { body, id, credits, text, ms: performance.now() - started };
      } catch (refusal) {
        // The first image may start a download of minutes. Such a refusal costs nothing.
        const loading = refusal.code === "BACKEND_NOT_READY" && refusal.message.match(/^.* is loading/);
        if (!loading) throw refusal;
        this.output.setBusy(true, `${loading[0]}. The request runs when it is ready.`);
        await new Promise((resolve) => setTimeout(resolve, POLL_MS));
      }
    }
  }

  #showRefusal(refusal) {
    const atField = this.form.blame(refusal);
    this.output.showFailure(atField ? null : refusal);
    if (!atField) this.#reveal();
  }

  #cancel() {
    this.#running?.abort();
    this.#setRunning(null);
  }

  #setRunning(run) {
    this.#running = run;
    this.output.setBusy(Boolean(run));
    // Not `disabled`, which would drop the keyboard's focus.
    this.#runButton.ariaDisabled = String(Boolean(run));
    fill(this.#runButton, run ? [h("span.spinner"), "Running…"] : [icon("play"), "Run", h("kbd", { "aria-hidden": "true" }, SHORTCUT)]);
  }

  /** On a narrow screen the result is below the form. */
  #reveal() {
    if (this.output.element.offsetLeft === this.form.element.offsetLeft) this.output.element.scrollIntoView();
  }
}
