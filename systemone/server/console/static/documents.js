// The documents to rank, as a list of text boxes.

import { bound, fill, h, icon, iconButton } from "./dom.js";
import { Refusal, advice, showError, unfitForForm } from "./errors.js";
import { isText } from "./items.js";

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

  draw(rows, checkpoint) {
    const element = h("div.rows");
    const box = (index) => element.querySelectorAll("textarea")[index];
    const add = () => {
      rows.push({ text: "" });
      draw();
      box(rows.length - 1).focus();
    };
    const remove = (index) => () => {
      checkpoint(`removing document ${index}`);
      rows.splice(index, 1);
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
