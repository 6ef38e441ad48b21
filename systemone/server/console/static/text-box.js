// A member of the request that is plain text.

import { h } from "./dom.js";
import { Refusal, advice, showError } from "./errors.js";

export class TextBox {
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
