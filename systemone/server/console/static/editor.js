// The questions, the fields or the documents, as a form or as JSON.

import { bound, capitalised, fill, h, icon, iconButton, segmented } from "./dom.js";
import { Refusal, advice, clearErrors, showError, unfitForForm } from "./errors.js";
import { isText } from "./items.js";
import { parse, pretty, toTree } from "./json.js";

export class Editor {
  #items = [];
  #list;
  #body = h("div");

  /**
   * `kind` is the request's key. `form` converts between its own items and JSON, and draws them.
   * `onremove` is told of each entry that is removed, and of its place.
   */
  constructor(kind, form, onremove) {
    Object.assign(this, { kind, form, onremove });
    this.text = h("textarea.code", { "aria-label": `The ${kind} as JSON`, rows: 18, spellcheck: false });
    this.view = segmented(`Edit the ${kind} as`, ["Form", "JSON"], (view) => this.#switchTo(view));
    this.element = h("section.block", h("div.bar", h("h2", capitalised(kind)), this.view), this.#body);
  }

  value() {
    const members = this.#members();
    this.form.check(members);
    return members;
  }

  /** With no `members`, a blank form. What the form cannot hold is shown as JSON. */
  load(members) {
    const tree = members ? toTree(members) : this.form.toJson(this.form.blank());
    this.text.value = pretty(tree);
    try {
      this.#items = members ? this.form.fromJson(tree) : this.form.blank();
    } catch {
      this.view.select("JSON");
    }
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

  /** Has `change` edit the list that a removal was from, if that still exists. False if the JSON does not fit the form. */
  changeList({ owner, list }, change) {
    if (this.view.chosen === "JSON" && this.#switchTo("Form") === false) return false;
    const item = owner && this.#items.flatMap((each) => [each, ...each.fields]).find(({ id }) => id === owner);
    const entries = owner ? (list ? item?.criteria[list] : item?.fields) : this.#items;
    if (entries) change(entries);
    this.view.select("Form");
    this.#draw("Form");
    return true;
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
    if (view === "Form") this.#list = this.form.draw(this.#items, this.onremove);
    fill(this.#body, view === "JSON" ? this.text : this.#list.element);
  }
}

/** What an `Editor` needs to hold documents. */
export const documentForm = {
  blank: () => [{ text: "" }, { text: "" }],
  toJson: (rows) => rows.map((row) => row.text),

  fromJson(documents) {
    if (!Array.isArray(documents)) throw unfitForForm("documents");
    const unfit = documents.findIndex((text) => text === null || !isText(text));
    if (unfit >= 0) throw unfitForForm(`documents[${unfit}]`);
    return documents.map((text) => ({ text }));
  },

  /** The server would charge for a blank document. */
  check(documents) {
    if (!Array.isArray(documents)) return;
    if (!documents.length) throw new Refusal("Add at least one document.", { place: "documents" });
    const blank = documents.findIndex((text) => text?.trim?.() === "");
    if (blank >= 0) throw new Refusal("Write this document, or remove it.", { place: `documents[${blank}]` });
  },

  draw(rows, onremove) {
    const element = h("div.rows");
    const box = (index) => element.querySelectorAll("textarea")[index];
    const add = () => {
      rows.push({ text: "" });
      draw();
      box(rows.length - 1).focus();
    };
    const remove = (index) => () => {
      onremove(`removing document ${index}`, { index, entry: rows.splice(index, 1)[0] });
      draw();
      addButton.focus({ preventScroll: true });
    };
    const row = (entry, index) => {
      const text = bound("textarea.line", `Document ${index}`, "a passage to rank", entry, "text");
      return h("div.field", h("div.row", h("span.index", index), text, iconButton("close", "Remove document", remove(index))));
    };
    const blame = (refusal, path) => {
      const control = box(path.match(/^\[(\d+)]/)?.[1]);
      showError(control?.closest(".field") ?? element, advice(refusal, control ? "This document" : "This request"), control ?? addButton);
    };
    const addButton = h("button.add", { type: "button", onclick: add }, icon("plus"), "Add document");
    const draw = () => fill(element, rows.map(row), addButton);
    return { element: draw(), blame };
  },
};

/** `place` is where the box's value goes in the request. */
export function readJson(box, place, remark = "") {
  try {
    return parse(box.value);
  } catch ({ message, range }) {
    throw new Refusal(message + remark, { place, range });
  }
}

/** `path` is the refusal's place within the box's value, such as `.team.criteria`. */
export function blameJson(box, refusal, path) {
  const subject = path ? `\`${path.replace(/^\./, "")}\`` : "";
  const range = refusal.range ?? rangeOf(box.value, path);
  showError(box.parentElement, subject ? `${subject}: ${advice(refusal)}` : advice(refusal), box);
  if (range) reveal(box, range);
}

/** A browser does not scroll to a selection, so a copy of the text before it is measured. */
function reveal(box, [start, end]) {
  const copy = Object.assign(box.cloneNode(), { value: box.value.slice(0, start) });
  Object.assign(copy.style, { height: 0, minHeight: 0, position: "absolute", width: `${box.clientWidth + 2 * box.clientLeft}px`, overflow: "hidden" });
  box.after(copy);
  box.setSelectionRange(start, end);
  box.scrollTop = copy.scrollHeight - box.clientHeight / 2;
  copy.remove();
}

/** A missing key has no range, so its nearest parent's is taken. */
function rangeOf(text, path) {
  const ranges = new Map();
  try {
    parse(text, ranges);
  } catch {
    return null; // edited while the request ran
  }
  const parents = [...ranges.keys()].filter((each) => path.startsWith(each) && /^([.[]|$)/.test(path.slice(each.length)));
  return ranges.get(parents.at(-1));
}
