// The questions, or the fields, as a form or as JSON.

import { Refusal } from "./api.js";
import { clearErrors, fill, h, icon, segmented, showError } from "./dom.js";
import { TYPES, blankItem, fromJson, toJson } from "./draft.js";
import { card } from "./form.js";
import { parse, pretty } from "./json.js";

export function parsed(text, place) {
  try {
    return parse(text);
  } catch (error) {
    throw new Refusal(`This is not valid JSON: ${error.message}`, place);
  }
}

export class Editor {
  #items = [];
  #cards = [];
  #body = h("div.items");

  /** `kind` is "questions" or "fields". */
  constructor(kind, onchange) {
    this.kind = kind;
    this.onchange = onchange;
    this.text = h("textarea.code", { "aria-label": `The ${kind} as JSON`, rows: 18, spellcheck: false });
    this.view = segmented(`Edit the ${kind} as`, ["Form", "JSON"], (view) => this.#turnTo(view));
    const title = h("h2", kind === "fields" ? "Fields" : "Questions");
    this.element = h("section.block", h("div.bar", title, this.view), this.#body);
  }

  value() {
    return this.view.chosen === "JSON" ? parsed(this.text.value, this.kind) : toJson(this.kind, this.#items);
  }

  load(members) {
    this.#items = fromJson(this.kind, members);
    this.text.value = pretty(members);
    this.#draw(this.view.chosen);
  }

  /** Beside the control that the refusal is about, as nearly as that can be told. */
  blame({ message, place, index, part }) {
    if (this.view.chosen === "JSON") return showError(this.#body, message);
    if (index === undefined) [index, part] = this.#locate(place);
    const holder = this.#cards[index];
    if (!holder) return showError(this.#body, message, null);
    const find = (marker) => [...holder.querySelectorAll(`[data-${marker}]`)].find((e) => e.dataset[marker] === part);
    showError(find("part") ?? holder, message, (find("part") ?? find("option") ?? holder).querySelector("input, select"));
  }

  /** A name may hold dots, so the longest one that fits is taken. */
  #locate(place) {
    const fits = this.#items
      .map((item, index) => [`${this.kind}.${item.name.trim()}.`, index])
      .filter(([prefix]) => `${place}.`.startsWith(prefix))
      .sort(([a], [b]) => b.length - a.length);
    return fits.length ? [fits[0][1], place.slice(fits[0][0].length).split(/[.[]/)[0] || "name"] : [];
  }

  #turnTo(view) {
    clearErrors(this.element);
    try {
      if (view === "JSON") this.text.value = pretty(this.value());
      else this.#items = fromJson(this.kind, this.value());
    } catch (refusal) {
      this.blame(refusal);
      return false;
    }
    this.#draw(view);
  }

  #draw(view) {
    if (view === "JSON") return fill(this.#body, this.text);
    const label = this.kind === "fields" ? "Add field" : "Add question";
    const add = h("button.add", { type: "button", onclick: () => this.#add() }, icon("plus"), label);
    this.#cards = this.#items.map((item) => card(this.kind, item, () => this.#remove(item)));
    fill(this.#body, this.#cards, add);
  }

  #add() {
    const stem = this.kind.slice(0, -1);
    let number = this.#items.length + 1;
    while (this.#items.some((item) => item.name === `${stem}_${number}`)) number++;
    this.#items.push(blankItem(`${stem}_${number}`, TYPES[this.kind][0]));
    this.#draw("Form");
    const name = this.#cards.at(-1).querySelector("input");
    name.focus();
    name.select();
    this.onchange();
  }

  #remove(item) {
    this.#items.splice(this.#items.indexOf(item), 1);
    this.#draw("Form");
    this.#body.lastChild.focus();
    this.onchange();
  }
}
