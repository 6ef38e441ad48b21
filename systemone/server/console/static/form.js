// Questions or fields as a list of cards. A control's `data-part` is its key in the item's JSON,
// and its errors go at the end of the nearest `.field`.

import { bound, capitalised, fill, h, icon, iconButton } from "./dom.js";
import { advice, showError } from "./errors.js";
import { KINDS, addItem, blankRow, changeType, checkComplete, fromJson, holdsRecords, optionsOf, toJson } from "./items.js";

const TYPE_NAMES = { noul: "noul · yes/no", choice: "choice · one of", score: "score · a scale" };

/** What an `Editor` needs to hold "questions" or "fields". */
export const itemForm = (kind) => ({
  blank: () => addItem(kind, []),
  toJson: (items) => toJson(kind, items),
  fromJson: (tree, earlier) => fromJson(kind, tree, earlier),
  check: (tree) => checkComplete(kind, tree),
  draw: (items, onremove) => new ItemList(kind, items, onremove),
});

class ItemList {
  #cards = new Map();
  // The list inside each card that holds records.
  #nested = new Map();
  element = h("div.items");

  /** `kind` is a key of `KINDS`. The list edits `items` in place. `owner` is the id of the item that holds them, if one does. */
  constructor(kind, items, onremove, owner = null) {
    Object.assign(this, { kind, items, onremove, owner, noun: KINDS[kind].noun });
    this.addButton = h("button.add", { type: "button", onclick: () => this.#add() }, icon("plus"), `Add ${this.noun}`);
    this.#draw();
  }

  /** `path` is the refusal's place below this list, such as `.team.criteria[1]`. */
  blame(refusal, path) {
    const [item, part = ""] = refusal.item ? [refusal.item, refusal.part] : this.#locate(path);
    const parent = this.items.find((each) => each.fields.includes(item) || (each === item && /^items\b/.test(part)));
    if (parent && holdsRecords(parent)) return this.#nested.get(parent).blame(refusal, part.slice("items".length));
    const card = this.#cards.get(item);
    if (!card) return showError(this.element, advice(refusal, this.kind === "items" ? "This record" : "This request"), this.addButton);
    const control = part ? controlOf(card, item, part) : likelyControl(card, refusal);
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
    const details = h("div.details");
    const draw = () => fill(details, optionsOf(item) ? [options(item, changeItems), this.#recordFields(item)] : criteria(item, this.onremove));
    const changeItems = () => {
      if (holdsRecords(item) && !item.fields.length) addItem("items", item.fields);
      draw().querySelector("select").focus();
    };
    const type = menu("Type", KINDS[this.kind].types, item.type, (value) => {
      changeType(item, value);
      draw();
    });
    const name = bound("input.name", "Name", "name", item, "name");
    const prompt = this.kind === "questions" ? "What do you want to know?" : "What to find (optional)";
    return h(
      "div.item",
      { role: "group", "aria-label": capitalised(this.noun) },
      h("div.field", h("div.row.head", part("name", name), part("type", type), iconButton("close", "Remove", () => this.#remove(item)))),
      h("div.field", part("instructions", bound("textarea.line", "Instructions", prompt, item, "instructions"))),
      draw(),
    );
  }

  #recordFields(item) {
    if (!holdsRecords(item)) return null;
    this.#nested.set(item, new ItemList("items", item.fields, this.onremove, item.id));
    return this.#nested.get(item).element;
  }

  #add() {
    addItem(this.kind, this.items);
    this.#draw();
    const name = this.#cards.get(this.items.at(-1)).querySelector("input");
    name.focus();
    name.select();
  }

  #remove(item) {
    const index = this.items.indexOf(item);
    this.items.splice(index, 1);
    this.onremove(`removing the ${this.noun} ${item.name}`, { owner: this.owner, index, entry: item });
    this.#draw();
    this.addButton.focus({ preventScroll: true });
  }
}

/** The server gives an option by its name, and the form by its row. */
function controlOf(card, item, part) {
  const row = item.criteria.choice.findIndex(({ name }) => part === `criteria.${name.trim()}`);
  const wanted = row >= 0 ? `criteria[${row}]` : part;
  const controls = [...card.querySelectorAll("[data-part]")];
  return controls.find(({ dataset }) => dataset.part === wanted) ?? controls.find(({ dataset }) => wanted.startsWith(dataset.part));
}

/** The server refuses an item as a whole for its type, its length or its name. */
function likelyControl(card, refusal) {
  const named = (part) => card.querySelector(`[data-part=${part}]`);
  if (refusal.code === "BACKEND_CAPABILITY_UNSUPPORTED") return named("type");
  if (refusal.isTooLong) return [...card.querySelectorAll("textarea, input")].reduce((a, b) => (b.value.length > a.value.length ? b : a));
  return named(/\bname\b/.test(advice(refusal)) ? "name" : "instructions");
}

function part(name, control) {
  control.dataset.part = name;
  return control;
}

function menu(label, values, chosen, choose) {
  const entries = values.map((each) => h("option", { value: each }, TYPE_NAMES[each] ?? (each || "default")));
  const value = values.includes(chosen) ? chosen : values[0];
  return h("select", { "aria-label": label, value, onchange: (event) => choose(event.target.value) }, entries);
}

function criteria(item, onremove) {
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
    const [entry] = entries.splice(index, 1);
    onremove(`removing the ${noun} ${entry.name || index}`, { owner: item.id, list: item.type, index, entry });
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

function options(item, changeItems) {
  const values = item.options;
  const choose = (name) => (value) => {
    values[name] = value;
    if (name === "items") changeItems();
  };
  const control = (name, kind) => {
    if (Array.isArray(kind)) return menu(name, kind, values[name], choose(name));
    if (kind !== "flag") return bound("input", name, "", values, name);
    return h("input", { type: "checkbox", checked: Boolean(values[name]), onchange: (event) => (values[name] = event.target.checked) });
  };
  const labelled = ([name, kind]) => h("div.field", h("label", h("span", name), part(name, control(name, kind))));
  return h("div.options", Object.entries(optionsOf(item)).map(labelled));
}
