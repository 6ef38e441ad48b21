// The questions, or the fields, as a form or as JSON.

import { fill, h, segmented } from "./dom.js";
import { clearErrors } from "./errors.js";
import { ItemList } from "./form.js";
import { TYPES, blankItem, checkComplete, fromJson, toJson } from "./items.js";
import { blameJson, readJson } from "./json-box.js";
import { pretty, toTree } from "./json.js";

export class Editor {
  #items = [];
  #list;
  #body = h("div");

  /** `kind` is "questions" or "fields". `checkpoint` is called before anything is removed. */
  constructor(kind, checkpoint) {
    Object.assign(this, { kind, checkpoint });
    this.text = h("textarea.code", { "aria-label": `The ${kind} as JSON`, rows: 18, spellcheck: false });
    this.view = segmented(`Edit the ${kind} as`, ["Form", "JSON"], (view) => this.#switchTo(view));
    const title = h("h2", kind === "fields" ? "Fields" : "Questions");
    this.element = h("section.block", h("div.bar", title, this.view), this.#body);
  }

  value() {
    const members = this.#members();
    checkComplete(this.kind, members);
    return members;
  }

  /** With no `members`, one blank item. */
  load(members) {
    this.#items = members ? fromJson(this.kind, toTree(members)) : [blankItem(`${this.kind.slice(0, -1)}_1`, TYPES[this.kind][0])];
    this.text.value = pretty(toJson(this.kind, this.#items));
    this.#draw(this.view.chosen);
  }

  save() {
    return { view: this.view.chosen, text: this.text.value, items: structuredClone(this.#items) };
  }

  restore({ view, text, items }) {
    [this.text.value, this.#items] = [text, structuredClone(items)];
    this.view.select(view);
    this.#draw(view);
  }

  blame(refusal) {
    const path = refusal.place.slice(this.kind.length);
    if (this.view.chosen === "JSON") blameJson(this.text, refusal, path);
    else this.#list.blame(refusal, path);
  }

  #members() {
    return this.view.chosen === "JSON" ? readJson(this.text, this.kind) : toJson(this.kind, this.#items);
  }

  #switchTo(view) {
    clearErrors(this.element);
    try {
      if (view === "JSON") this.text.value = pretty(this.#members());
      else this.#items = fromJson(this.kind, this.#members(), this.#items);
    } catch (refusal) {
      this.blame(refusal);
      return false;
    }
    this.#draw(view);
  }

  #draw(view) {
    if (view === "Form") this.#list = new ItemList(this.kind, this.#items, this.checkpoint);
    fill(this.#body, view === "JSON" ? this.text : this.#list.element);
  }
}
