// The state, as text or as JSON.

import { h, segmented } from "./dom.js";
import { Refusal, advice, clearErrors, showError } from "./errors.js";
import { blameJson, readJson } from "./json-box.js";
import { pretty, toTree } from "./json.js";

export class StateBox {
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
