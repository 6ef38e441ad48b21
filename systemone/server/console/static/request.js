// The playground's left half: the form that holds a request.

import { fill, h, segmented } from "./dom.js";
import { Editor, blameJson, documentForm, readJson } from "./editor.js";
import { Refusal, advice, clearErrors, showError } from "./errors.js";
import { adapted } from "./examples.js";
import { itemForm } from "./form.js";
import { Images } from "./images.js";
import { pretty, toTree } from "./json.js";
import { TASKS, isReranker, supports, taskOf } from "./tasks.js";

const WINDOW_RULES = {
  "": "Read it whole",
  any: "In windows: true if any is",
  all: "In windows: true if all are",
  mean: "In windows: their mean",
};

export class RequestForm {
  /** `onremove` is told of each entry that is removed from a list, and `onchange` of every edit. */
  constructor(models, { buttons, onremove, onchange, onsubmit }) {
    const removing = (section) => (action, place) => onremove(action, { section, ...place });
    this.model = h("select", { "aria-label": "Model" });
    this.setModels(models);
    const offered = Object.keys(TASKS).filter((task) => models.some(({ card }) => supports(card, task)));
    this.task = segmented("Task", offered.length ? offered : Object.keys(TASKS), (task) => this.#switchTo(task));
    // Each has `element`, `value`, `load`, `save`, `restore` and `blame`. One with lists has `changeList`.
    this.sections = {
      state: new StateBox(),
      windows: new WindowsMenu(),
      inspect: new InspectBox(),
      images: new Images(() => this.#chosenModel(), removing("images"), onchange),
      questions: new Editor("questions", itemForm("questions"), removing("questions")),
      fields: new Editor("fields", itemForm("fields"), removing("fields")),
      query: new TextBox("query", { title: "Query", placeholder: "What is being searched for?", missing: "Write what to search for." }),
      instructions: new TextBox("instructions", { title: "Relevance", placeholder: "A yes/no question, for a language model (optional)" }),
      documents: new Editor("documents", documentForm, removing("documents")),
    };
    this.modelError = h("div.model-error");
    this.element = h(
      "form.card.request",
      { onsubmit, oninput: onchange, onchange, onclick: onchange },
      h("div.bar.toolbar", this.task, this.model, buttons),
      this.modelError,
      Object.values(this.sections).map((section) => section.element),
    );
    // By itself a browser shows only the caret, which may leave the box under the toolbar.
    this.element.addEventListener("focusin", ({ target }) => target.matches("textarea, .name") && target.scrollIntoView({ block: "nearest" }));
  }

  /** A reload may add or remove a classifier. */
  setModels(models) {
    const [names, chosen] = [models.map(({ card }) => card.name), this.model.value];
    this.models = models;
    if (names.join() === [...this.model.options].map(({ value }) => value).join()) return;
    fill(this.model, names.map((value) => h("option", { value, selected: value === chosen }, value)));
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
    const [task, request] = [taskOf(example), adapted(example, [this.#chosenModel(), ...this.models])];
    this.#switchTo(task);
    this.model.value = request.model;
    for (const key of TASKS[task].keys) this.sections[key].load(request[key]);
  }

  save(keys = Object.keys(this.sections)) {
    const sections = Object.fromEntries(keys.map((key) => [key, this.sections[key].save()]));
    return { task: this.task.chosen, model: this.model.value, sections };
  }

  restore({ task, model, sections }) {
    this.#switchTo(task);
    if (this.models.some(({ card }) => card.name === model)) this.model.value = model;
    for (const [key, saved] of Object.entries(sections)) this.sections[key].restore(saved);
  }

  /** Shows the section that a removal was from, and has `change` edit that list. False if it cannot. */
  changeList(removal, change) {
    const holdsIt = (task) => TASKS[task].keys.includes(removal.section);
    if (!holdsIt(this.task.chosen)) this.#switchTo(Object.keys(TASKS).find(holdsIt));
    return this.sections[removal.section].changeList(removal, change);
  }

  /** Shows a refusal beside the control that it is about. False if it is about none. */
  blame(refusal) {
    const { keys } = TASKS[this.task.chosen];
    const unsupported = refusal.code === "BACKEND_CAPABILITY_UNSUPPORTED";
    if (unsupported) refusal.place ??= refusal.message.split(": ")[0];
    refusal.message = refusal.message.replace(/send "windows".*/, 'choose a rule beside "A long state"').replace(', or send "raw": true', "");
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
  #switchTo(wanted) {
    this.task.select(wanted);
    const task = this.task.chosen;
    clearErrors(this.element);
    const cards = this.models.map(({ card }) => card);
    const candidates = [...cards.filter(isReranker), this.#chosenModel().card, ...cards];
    const able = candidates.find((card) => supports(card, task));
    if (able) this.model.value = able.name;
    for (const [key, section] of Object.entries(this.sections)) section.element.hidden = !TASKS[task].keys.includes(key);
  }
}

class StateBox {
  #box = h("textarea", { "aria-label": "State", rows: 3, placeholder: "The text or data to judge" });
  #format = segmented("Send the state as", ["Text", "JSON"], (format) => this.#showFormat(format));
  element = h("section.block", h("div.bar", h("h2", "State"), this.#format), h("div", this.#box));

  get isJson() {
    return this.#format.chosen === "JSON";
  }

  value() {
    if (!this.isJson) return this.#box.value;
    const remark = " To send it as it is, choose Text.";
    const state = readJson(this.#box, "state", remark);
    if (state instanceof Map || Array.isArray(state) || typeof state === "string") return state;
    throw new Refusal(`Write an object or an array.${remark}`, { place: "state" });
  }

  load(state = "") {
    this.restore(typeof state === "string" ? { format: "Text", text: state } : { format: "JSON", text: pretty(toTree(state)) });
  }

  save() {
    return { format: this.#format.chosen, text: this.#box.value };
  }

  restore({ format, text }) {
    this.#box.value = text;
    this.#format.select(format);
    this.#showFormat(format);
  }

  blame(refusal) {
    if (this.isJson) blameJson(this.#box, refusal, refusal.place.slice("state".length));
    else showError(this.#box.parentElement, advice(refusal, "The state"), this.#box);
  }

  #showFormat(format) {
    clearErrors(this.element);
    this.#box.classList.toggle("code", format === "JSON");
    this.#box.spellcheck = format === "Text";
  }
}

/** How a state that is longer than the model's context is read. */
class WindowsMenu {
  #menu = h("select", Object.entries(WINDOW_RULES).map(([value, text]) => h("option", { value }, text)));
  element = h("div.setting", h("label.row", h("span.muted", "A long state"), this.#menu));

  value() {
    return this.#menu.value ? toTree({ combine: this.#menu.value }) : undefined;
  }

  load() {
    this.restore("");
  }

  save() {
    return this.#menu.value;
  }

  restore(rule) {
    this.#menu.value = rule;
  }

  blame(refusal) {
    showError(this.element, advice(refusal, "Reading in windows"), this.#menu);
  }
}

/** An example leaves it as it is. */
class InspectBox {
  #box = h("input", { type: "checkbox" });
  element = h("div.setting", h("label.row", this.#box, h("strong", "Inspect"), h("span.muted", "what the model reads and what moves it, at three times the cost")));

  value() {
    return this.#box.checked || undefined;
  }

  load() {}

  save() {
    return this.#box.checked;
  }

  restore(isOn) {
    this.#box.checked = isOn;
  }

  blame(refusal) {
    showError(this.element, advice(refusal, "Inspection"), this.#box);
  }
}

/** A member of the request that is plain text. */
class TextBox {
  /** With no `missing`, the advice for an empty box, an empty one is left out of the request. */
  constructor(place, { title, placeholder, missing }) {
    Object.assign(this, { place, missing });
    this.box = h("textarea.line", { "aria-label": title, placeholder, rows: 1 });
    this.element = h("section.block", h("h2", title), h("div", this.box));
  }

  value() {
    if (this.box.value.trim()) return this.box.value;
    if (this.missing) throw new Refusal(this.missing, { place: this.place });
  }

  load(text = "") {
    this.restore(text);
  }

  save() {
    return this.box.value;
  }

  restore(text) {
    this.box.value = text;
  }

  blame(refusal) {
    showError(this.box.parentElement, advice(refusal), this.box);
  }
}
