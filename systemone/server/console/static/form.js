// One question or field as a card of controls. A `data-part` marks where its errors go.

import { fill, h, icon, iconButton } from "./dom.js";
import { FIELD_OPTIONS, TYPES, blankRow } from "./draft.js";

const TYPE_NAMES = { noul: "noul · yes/no", choice: "choice · one of", score: "score · a scale" };

export function card(kind, item, remove) {
  const details = h("div.details");
  const draw = () => fill(details, kind === "fields" ? options(item) : criteria(item));
  const type = menu("Type", TYPES[kind], item, "type");
  type.addEventListener("change", draw);
  draw();
  const prompt = kind === "fields" ? "What to find (optional)" : "What do you want to know?";
  return h(
    "div.item",
    { role: "group", "aria-label": kind === "fields" ? "Field" : "Question" },
    h(
      "div",
      { "data-part": "name" },
      h("div.row", line("Name", "name", item, "name", ".name"), type, iconButton("close", "Remove", remove)),
    ),
    h("div", { "data-part": "instructions" }, line("Instructions", prompt, item, "instructions")),
    details,
  );
}

/** An input that writes to `owner[key]`. */
function line(label, placeholder, owner, key, classes = "") {
  const oninput = (event) => (owner[key] = event.target.value);
  const value = owner[key] ?? "";
  return h(`input${classes}`, { "aria-label": label, placeholder, value, oninput, autocapitalize: "off" });
}

function menu(label, values, owner, key) {
  const onchange = (event) => (owner[key] = event.target.value);
  const value = values.includes(owner[key]) ? owner[key] : values[0];
  const entries = values.map((each) => h("option", { value: each }, TYPE_NAMES[each] ?? (each || "default")));
  return h("select", { "aria-label": label, value, onchange }, entries);
}

function criteria(item) {
  const holder = h("div.rows", { "data-part": "criteria" });
  if (item.type === "noul") {
    const side = (name, usual) =>
      h("div.row", h("span.index", name), line(`What counts as ${name}`, usual, item.sides, name));
    return fill(holder, h("div.sides", side("true", "Yes"), side("false", "No")));
  }
  const named = item.type === "choice";
  const noun = named ? "option" : "level";
  const change = (edit, focused) => () => {
    edit();
    draw();
    focused().focus();
  };
  const lastRow = () => holder.querySelectorAll(".row")[item.rows.length - 1].querySelector("input");
  const add = h(
    "button.quiet",
    { type: "button", onclick: change(() => item.rows.push(blankRow()), lastRow) },
    icon("plus"),
    `Add ${noun}`,
  );
  const row = (entry, index) =>
    h(
      "div.row",
      named ? line("Option", "option", entry, "name", ".name") : h("span.index", index),
      named
        ? line("Description", "description (optional)", entry, "text")
        : line(`Level ${index}`, entry.name || "what this level means", entry, "text"),
      iconButton("close", `Remove ${noun}`, change(() => item.rows.splice(index, 1), () => add)),
    );
  const draw = () => fill(holder, item.rows.map(row), add);
  return draw();
}

function options(item) {
  const control = (name, kind) => {
    if (Array.isArray(kind)) return menu(name, kind, item.options, name);
    if (kind !== "flag") return line(name, "", item.options, name);
    const onchange = (event) => (item.options[name] = event.target.checked);
    return h("input", { type: "checkbox", checked: Boolean(item.options[name]), onchange });
  };
  const labelled = ([name, kind]) => h("label", { "data-option": name }, h("span", name), control(name, kind));
  return h("div.options", Object.entries(FIELD_OPTIONS.get(item.type)).map(labelled));
}
