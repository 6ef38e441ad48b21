// The playground's left half: the form that holds a request.

import { documentForm } from "./documents.js";
import { h, segmented } from "./dom.js";
import { Editor } from "./editor.js";
import { advice, clearErrors, showError } from "./errors.js";
import { itemForm } from "./form.js";
import { Images } from "./images.js";
import { toTree } from "./json.js";
import { StateBox } from "./state.js";
import { TASKS, answerable, isReranker, supports, taskOf } from "./tasks.js";
import { TextBox } from "./text-box.js";

export class RequestForm {
  /** `checkpoint` is called before anything is removed, and `onchange` after every edit. */
  constructor(models, { buttons, checkpoint, onchange, onsubmit }) {
    this.models = models;
    this.model = h("select", { "aria-label": "Model" }, models.map(({ card }) => h("option", { value: card.name }, card.name)));
    const offered = Object.keys(TASKS).filter((task) => models.some((model) => supports(model, task)));
    this.task = segmented("Task", offered.length ? offered : Object.keys(TASKS), (task) => this.#switchTo(task));
    // Each has `element`, `value`, `load`, `save`, `restore` and `blame`.
    this.sections = {
      state: new StateBox(),
      images: new Images(() => this.#chosenModel(), checkpoint, onchange),
      questions: new Editor("questions", itemForm("questions"), checkpoint),
      fields: new Editor("fields", itemForm("fields"), checkpoint),
      query: new TextBox("query", { title: "Query", placeholder: "What is being searched for?", missing: "Write what to search for." }),
      instructions: new TextBox("instructions", { title: "Relevance", placeholder: "A yes/no question, for a language model (optional)" }),
      documents: new Editor("documents", documentForm, checkpoint),
    };
    this.modelError = h("div.model-error");
    this.element = h(
      "form.card.request",
      { onsubmit, oninput: onchange, onchange, onclick: onchange },
      h("div.bar.toolbar", this.task, this.model, buttons),
      this.modelError,
      Object.values(this.sections).map((section) => section.element),
    );
  }

  /** The request's body. Throws a `Refusal` if it is not complete. */
  value() {
    const body = new Map([["model", this.model.value]]);
    const { keys } = TASKS[this.task.chosen];
    // Images go last, where they do not push the rest of a snippet out of sight.
    for (const key of keys.toSorted((a, b) => (a === "images") - (b === "images"))) {
      const value = this.sections[key].value();
      if (value !== undefined) body.set(key, value);
    }
    // Spans then index the server's rendering of the state, so it has to come back.
    if (body.has("fields") && this.sections.state.isJson) body.set("options", toTree({ return_state_text: true }));
    return body;
  }

  /** Empties every section. */
  clear() {
    for (const section of Object.values(this.sections)) section.load();
    this.#switchTo(this.task.chosen);
  }

  load(example) {
    const task = taskOf(example);
    this.task.select(task);
    this.#switchTo(task, example.images);
    const request = answerable(example, this.#chosenModel());
    for (const key of TASKS[task].keys) this.sections[key].load(request[key]);
  }

  save() {
    const sections = Object.entries(this.sections).map(([key, section]) => [key, section.save()]);
    return { task: this.task.chosen, model: this.model.value, ...Object.fromEntries(sections) };
  }

  restore(snapshot) {
    this.task.select(snapshot.task);
    this.#switchTo(this.task.chosen);
    if (this.models.some(({ card }) => card.name === snapshot.model)) this.model.value = snapshot.model;
    for (const [key, section] of Object.entries(this.sections)) section.restore(snapshot[key]);
  }

  /** Shows a refusal beside the control that it is about. False if it is about none. */
  blame(refusal) {
    const { keys } = TASKS[this.task.chosen];
    const unsupported = refusal.code === "BACKEND_CAPABILITY_UNSUPPORTED";
    if (unsupported) refusal.place ??= refusal.message.split(": ")[0];
    const [key] = refusal.place?.split(/[.[]/) ?? [];
    if (unsupported && ["images", keys.at(-1)].includes(refusal.place)) {
      const problem = key === "images" ? "does not see images. Remove them, or choose" : "cannot do this task. Choose";
      showError(this.modelError, `${this.model.value} ${problem} another model.`, this.model);
    } else if (key === "model") showError(this.modelError, advice(refusal), this.model);
    else if (keys.includes(key)) this.sections[key].blame(refusal);
    else return false;
    return true;
  }

  #chosenModel() {
    return this.models[this.model.selectedIndex];
  }

  /** Shows the task's sections, and picks a model that can do it: a reranker for reranking, or else the chosen one. */
  #switchTo(task, needsImages) {
    clearErrors(this.element);
    const candidates = [...this.models.filter(isReranker), this.#chosenModel(), ...this.models];
    const able = candidates.find((model) => supports(model, task, needsImages));
    if (able) this.model.value = able.card.name;
    for (const [key, section] of Object.entries(this.sections)) section.element.hidden = !TASKS[task].keys.includes(key);
  }
}
