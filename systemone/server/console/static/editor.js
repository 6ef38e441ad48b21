// The questions, the fields or the documents, as a form or as JSON.

import { capitalised, fill, h, segmented } from "./dom.js";
import { clearErrors } from "./errors.js";
import { blameJson, readJson } from "./json-box.js";
import { pretty, toTree } from "./json.js";

export class Editor {
  #items = [];
  #list;
  #body = h("div");

  /**
   * `kind` is the request's key. `form` converts between its own items and JSON, and draws them.
   * `checkpoint` is called before anything is removed.
   */
  constructor(kind, form, checkpoint) {
    Object.assign(this, { kind, form, checkpoint });
    this.text = h("textarea.code", { "aria-label": `The ${kind} as JSON`, rows: 18, spellcheck: false });
    this.view = segmented(`Edit the ${kind} as`, ["Form", "JSON"], (view) => this.#switchTo(view));
    this.element = h("section.block", h("div.bar", h("h2", capitalised(kind)), this.view), this.#body);
  }

  value() {
    const members = this.#members();
    this.form.check(members);
    return members;
  }

  /** With no `members`, a blank form. */
  load(members) {
    this.#items = members ? this.form.fromJson(toTree(members)) : this.form.blank();
    this.text.value = pretty(this.form.toJson(this.#items));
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
    return this.view.chosen === "JSON" ? readJson(this.text, this.kind) : this.form.toJson(this.#items);
  }

  #switchTo(view) {
    clearErrors(this.element);
    try {
      if (view === "JSON") this.text.value = pretty(this.#members());
      else this.#items = this.form.fromJson(this.#members(), this.#items);
    } catch (refusal) {
      this.blame(refusal);
      return false;
    }
    this.#draw(view);
  }

  #draw(view) {
    if (view === "Form") this.#list = this.form.draw(this.#items, this.checkpoint);
    fill(this.#body, view === "JSON" ? this.text : this.#list.element);
  }
}
