// Builds a request and runs it. It is made once, so its work outlasts a visit to another page.

import { get, send, sessionChanged } from "./api.js";
import { clearErrors, fill, h, heading, icon, segmented, showError } from "./dom.js";
import { Editor, parsed } from "./editor.js";
import { EXAMPLES } from "./examples.js";
import { Images } from "./images.js";
import { parse, pretty, write } from "./json.js";
import { Output } from "./output.js";

const TASKS = { Decide: "questions", Extract: "fields" };
const POLL_MS = 2000;
const asTree = (value) => parse(JSON.stringify(value));
const taskOf = (example) => (example.fields ? "Extract" : "Decide");
const fits = ({ tasks, card }, task, needsSight) => tasks.includes(task.toLowerCase()) && (!needsSight || card.limits.images > 0);

let playground;

export async function playgroundPage(session) {
  const status = await get("status");
  const account = session.account?.name;
  // What one account left here is not for the next to see.
  if (!playground || (playground.account && playground.account !== account)) playground = new Playground(status);
  playground.account = account;
  playground.update(status);
  return playground.element;
}

class Playground {
  #running = null;
  #poll = null;

  constructor(status) {
    const changed = () => this.output.requestChanged();
    this.models = status.models;
    this.output = new Output(() => this.request(), () => Boolean(this.account));
    const entries = this.models.map(({ card }) => h("option", { value: card.name }, card.name));
    this.model = h("select", { "aria-label": "Model" }, entries);
    this.task = segmented("Task", Object.keys(TASKS), (task) => this.#turnTo(task));
    this.format = segmented("Send the state as", ["Text", "JSON"], (format) => this.#showFormat(format));
    this.state = h("textarea", { "aria-label": "State", rows: 3, placeholder: "The text or data to judge" });
    this.stateHolder = h("div", this.state);
    this.images = new Images(() => this.models[this.model.selectedIndex], changed);
    this.editors = { questions: new Editor("questions", changed), fields: new Editor("fields", changed) };
    this.examples = h("div.examples", { role: "group", "aria-label": "Examples" });
    this.notice = h("p.notice", { role: "status", hidden: true }, "The model is loading. You can write a request meanwhile.");
    const shortcut = h("kbd", { "aria-hidden": "true" }, /Mac|iP/.test(navigator.platform) ? "⌘ ↵" : "Ctrl ↵");
    const run = h("button.primary", icon("play"), "Run", shortcut);
    this.form = h(
      "form.card.request",
      { onsubmit: (event) => this.#run(event), oninput: changed, onchange: changed, onclick: changed },
      h("div.bar.toolbar", this.task, this.model, run),
      h("section.block", h("div.bar", h("h2", "State"), this.format), this.stateHolder, this.images.element),
      Object.values(this.editors).map((editor) => editor.element),
    );
    this.element = h(
      "div.playground",
      heading("Playground", "A state and typed questions in, probabilities out.", this.examples),
      this.notice,
      h("div.halves", this.form, this.output.element),
    );
    this.images.listen(this.element);
    document.addEventListener("keydown", (event) => {
      if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && this.element.isConnected) this.#run(event);
    });
    this.editors.fields.load(asTree({ field_1: { type: "text" } }));
    this.editors.questions.load(asTree({ question_1: { type: "noul" } }));
    this.#load(this.#examples()[0]);
  }

  /** A model's card is complete only once it has loaded, so this asks again until then. */
  update(status) {
    this.models = status.models;
    this.notice.hidden = status.ready;
    const chip = (example) => h("button.chip", { type: "button", onclick: () => this.#load(example) }, example.title);
    fill(this.examples, h("span.muted", "Examples"), this.#examples().map(chip));
    clearTimeout(this.#poll);
    if (status.ready) return;
    const again = () => get("status").then((latest) => this.update(latest), () => (this.notice.hidden = true));
    this.#poll = setTimeout(again, POLL_MS);
  }

  request() {
    const kind = TASKS[this.task.chosen];
    const asJson = this.format.chosen === "JSON";
    const body = new Map([["model", this.model.value]]);
    body.set("state", asJson ? parsed(this.state.value, "state") : this.state.value);
    body.set(kind, this.editors[kind].value());
    // Spans then index the server's rendering of the state, so it has to come back.
    if (asJson && kind === "fields") body.set("options", asTree({ return_state_text: true }));
    if (this.images.urls.length) body.set("images", this.images.urls);
    return body;
  }

  async #run(event) {
    event?.preventDefault();
    clearErrors(this.form);
    const { signal } = this.#restart();
    const started = performance.now();
    this.output.element.ariaBusy = "true";
    try {
      const body = this.request();
      const reply = await send("POST", "playground", write(body), signal);
      const text = await reply.text();
      const [id, credits] = ["X-Request-Id", "X-System-One-Credits"].map((name) => reply.headers.get(name));
      this.output.show({ body, text, response: JSON.parse(text), id, credits, ms: performance.now() - started });
      this.#reveal();
      if (this.account) sessionChanged();
    } catch (refusal) {
      if (!signal.aborted) this.#blame(refusal);
    } finally {
      if (!signal.aborted) this.output.element.ariaBusy = "false";
    }
  }

  /** Drops the run that is under way, whose answers would no longer fit. */
  #restart() {
    this.#running?.abort();
    this.output.element.ariaBusy = "false";
    return (this.#running = new AbortController());
  }

  /** On a narrow screen the result is below the form. */
  #reveal() {
    if (this.output.element.offsetLeft === this.form.offsetLeft) this.output.element.scrollIntoView();
  }

  #blame(refusal) {
    const [section] = (refusal.place ?? refusal.message).split(/[.[:]/);
    this.output.show();
    if (section === "state") showError(this.stateHolder, refusal.message);
    else if (section === "images") showError(this.images.element, refusal.message, this.images.button);
    else if (section === TASKS[this.task.chosen]) this.editors[section].blame(refusal);
    else if (refusal.code !== "UNAUTHORIZED") {
      this.output.show(null, refusal);
      this.#reveal();
    }
  }

  /** Those that one of the models can answer. */
  #examples() {
    return EXAMPLES.filter((example) => this.models.some((model) => fits(model, taskOf(example), example.image)));
  }

  #load(example) {
    const task = taskOf(example);
    const format = typeof example.state === "string" ? "Text" : "JSON";
    this.#restart();
    clearErrors(this.form);
    this.task.select(task);
    this.#turnTo(task, example.image);
    this.format.select(format);
    this.#showFormat(format);
    this.state.value = format === "Text" ? example.state : pretty(asTree(example.state));
    this.editors[TASKS[task]].load(asTree(example[TASKS[task]]));
    this.images.set(example.image ? [example.image()] : []);
    this.output.show();
  }

  /** Shows the task's editor, and changes the model if another fits and this one does not. */
  #turnTo(task, needsSight) {
    const fitting = [this.models[this.model.selectedIndex], ...this.models].find((model) => fits(model, task, needsSight));
    if (fitting) this.model.value = fitting.card.name;
    for (const [kind, editor] of Object.entries(this.editors)) editor.element.hidden = kind !== TASKS[task];
  }

  #showFormat(format) {
    this.state.classList.toggle("code", format === "JSON");
    this.state.spellcheck = format === "Text";
  }
}
