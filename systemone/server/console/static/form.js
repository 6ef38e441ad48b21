// Questions or fields as a list of cards. A control's `data-part` is its key in the item's JSON,
// and its errors go at the end of the nearest `.field`.

import { fill, h, icon, iconButton } from "./dom.js";
import { advice, showError } from "./errors.js";
import { FIELD_OPTIONS, TYPES, blankItem, blankRow, changeType } from "./items.js";

const TYPE_NAMES = { noul: "noul · yes/no", choice: "choice · one of", score: "score · a scale" };

export class ItemList {
  #cards = new Map();
  element = h("div.items");

  /** `kind` is "questions" or "fields". The list edits `items` in place, and calls `checkpoint` before it removes anything. */
  constructor(kind, items, checkpoint) {
    Object.assign(this, { kind, items, checkpoint, noun: kind.slice(0, -1) });
    this.addButton = h("button.add", { type: "button", onclick: () => this.#add() }, icon("plus"), `Add ${this.noun}`);
    this.#draw();
  }

  /** `path` is the refusal's place below this list, such as `.team.criteria[1]`. */
  blame(refusal, path) {
    const [item, part] = refusal.item ? [refusal.item, refusal.part] : this.#locate(path);
    const card = this.#cards.get(item);
    if (!card) return showError(this.element, advice(refusal, "This request"), this.addButton);
    // The server refuses an item as a whole for its name or for its length.
    const wanted = part || (/\bname\b/.test(advice(refusal)) ? "name" : "instructions");
    const controls = [...card.querySelectorAll("[data-part]")];
    const control = controls.find(({ dataset }) => dataset.part === wanted) ?? controls.find(({ dataset }) => wanted.startsWith(dataset.part));
    showError(control?.closest(".field") ?? card, advice(refusal), control);
  }

  /** A name may hold dots, so the longest one that fits is taken. */
  #locate(path) {
    const prefix = (item) => `.${item.name.trim()}.`;
    const [item] = this.items.filter((each) => `${path}.`.startsWith(prefix(each))).sort((a, b) => prefix(b).length - prefix(a).length);
    return item ? [item, path.slice(prefix(item).length)] : [];
  }

  #draw() {
    this.#cards = new Map(this.items.map((item) => [item, this.#card(item)]));
    fill(this.element, [...this.#cards.values()], this.addButton);
  }

  #card(item) {
    const isField = this.kind === "fields";
    const details = h("div.details");
    const draw = () => fill(details, isField ? options(item) : criteria(item, this.checkpoint));
    const type = menu("Type", TYPES[this.kind], item.type, (value) => {
      changeType(item, value);
      draw();
    });
    const name = bound("input.name", "Name", "name", item, "name");
    const prompt = isField ? "What to find (optional)" : "What do you want to know?";
    return h(
      "div.item",
      { role: "group", "aria-label": isField ? "Field" : "Question" },
      h("div.field", h("div.row.head", part("name", name), part("type", type), iconButton("close", "Remove", () => this.#remove(item)))),
      h("div.field", part("instructions", bound("textarea.line", "Instructions", prompt, item, "instructions"))),
      draw(),
    );
  }

  #add() {
    let number = this.items.length + 1;
    while (this.items.some((item) => item.name === `${this.noun}_${number}`)) number++;
    this.items.push(blankItem(`${this.noun}_${number}`, TYPES[this.kind][0]));
    this.#draw();
    const name = this.#cards.get(this.items.at(-1)).querySelector("input");
    name.focus();
    name.select();
  }

  #remove(item) {
    this.checkpoint(`removing the ${this.noun} ${item.name}`);
    this.items.splice(this.items.indexOf(item), 1);
    this.#draw();
    this.addButton.focus({ preventScroll: true });
  }
}

function part(name, control) {
  control.dataset.part = name;
  return control;
}

/** An input or a text area that writes to `owner[key]`. */
function bound(selector, label, placeholder, owner, key) {
  const oninput = (event) => (owner[key] = event.target.value);
  return h(selector, { "aria-label": label, placeholder, value: owner[key] ?? "", oninput, autocapitalize: "off", rows: 1 });
}

function menu(label, values, chosen, choose) {
  const entries = values.map((each) => h("option", { value: each }, TYPE_NAMES[each] ?? (each || "default")));
  const value = values.includes(chosen) ? chosen : values[0];
  return h("select", { "aria-label": label, value, onchange: (event) => choose(event.target.value) }, entries);
}

function criteria(item, checkpoint) {
  const entries = item.criteria[item.type];
  if (item.type === "noul") {
    const side = (name, usual) => h("div.row", h("span.index", name), bound("textarea.line", `What counts as ${name}`, usual, entries, name));
    return h("div.sides", side("true", "Yes"), side("false", "No"));
  }
  const named = item.type === "choice";
  const noun = named ? "option" : "level";
  const holder = h("div.rows.field");
  const add = () => {
    entries.push(blankRow());
    draw().children[entries.length - 1].querySelector("[data-part]").focus();
  };
  const remove = (index) => () => {
    checkpoint(`removing the ${noun} ${entries[index].name || index}`);
    entries.splice(index, 1);
    draw();
    addButton.focus({ preventScroll: true });
  };
  const addButton = part("criteria", h("button.quiet", { type: "button", onclick: add }, icon("plus"), `Add ${noun}`));
  const row = (entry, index) => {
    const own = (control) => part(`criteria[${index}]`, control);
    const controls = named
      ? [own(bound("input.name", "Option", "option", entry, "name")), bound("textarea.line", "Description", "description (optional)", entry, "text")]
      : [h("span.index", index), own(bound("textarea.line", `Level ${index}`, "what this level means", entry, "text"))];
    return h("div.field", h(`div.row.${noun}`, controls, iconButton("close", `Remove ${noun}`, remove(index))));
  };
  const draw = () => fill(holder, entries.map(row), addButton);
  return draw();
}

function options({ type, options: values }) {
  const control = (name, kind) => {
    if (Array.isArray(kind)) return menu(name, kind, values[name], (value) => (values[name] = value));
    if (kind !== "flag") return bound("input", name, "", values, name);
    return h("input", { type: "checkbox", checked: Boolean(values[name]), onchange: (event) => (values[name] = event.target.checked) });
  };
  const labelled = ([name, kind]) => h("div.field", h("label", h("span", name), part(name, control(name, kind))));
  return h("div.options", Object.entries(FIELD_OPTIONS.get(type)).map(labelled));
}
