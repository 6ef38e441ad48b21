// One answer to label: its state, the model's answer, and a button for each option.

import { badge, count, fill, h, percent, when } from "./dom.js";

// With more options than this, the likeliest are shown and the rest are searched.
const DIGIT_KEYS = 9;
const EXCERPT_LENGTH = 200;

export function keyButton(key, text, onclick) {
  return h("button", { "aria-keyshortcuts": key, onclick }, text, h("kbd", { "aria-hidden": "true" }, key.toUpperCase()));
}

export function nameOf(item, label) {
  if (label === null) return "no option fits";
  return item.type === "score" ? item.descriptions[label] : String(label);
}

/** `item.label` is undefined until it has one. */
export function answerView(item, save) {
  const probabilities = new Map(item.likeliest);
  const hasMany = item.options.length > DIGIT_KEYS;
  const known = [...probabilities.keys(), item.answer, item.label].filter((label) => item.options.includes(label));
  const usual = hasMany ? [...new Set(known)] : item.options;
  const list = h("div.labels", { role: "group", "aria-label": "Labels" });
  const confirm = h("button.primary", { "aria-keyshortcuts": "Enter" });
  const leaveSearch = (labels) => {
    search.value = "";
    show(labels);
    list.closest("section").focus({ preventScroll: true });
  };
  const show = (labels) => {
    fill(list, labels.length ? labels.map((label, index) => option(item, label, index + 1, probabilities.get(label), save)) : h("p.muted", "No option has these words."));
    // Enter never saves an option that the search has hidden.
    const isShown = labels.includes(item.answer);
    const caption = isShown ? `The answer is right: ${nameOf(item, item.answer)}` : "Show the answer again";
    fill(confirm, h("span.clip", caption), h("kbd", { "aria-hidden": "true" }, "Enter"));
    confirm.onclick = () => (isShown ? save(item.answer) : leaveSearch(usual));
  };
  const search = searchBox(item, list, (found) => show(found ?? usual), () => leaveSearch(usual));
  show(usual);
  return h(
    "article.review-item",
    { "aria-label": item.question },
    h("div.bar", h("h2", item.question), item.label !== undefined && badge(`Label: ${nameOf(item, item.label)}`, "good"), h("span.note", when(item.time))),
    item.state === null
      ? h("p.state.muted", "Its state is not stored. Look it up in your own records, by the id ", h("code", item.decision_id), ".")
      : h("p.state", { tabIndex: 0, dir: "auto", role: "region", "aria-label": "State" }, String(item.state)),
    item.instructions && h("p.question", item.instructions),
    hasMany && h("div.row", search, h("button", { onclick: () => leaveSearch([...new Set([...usual, ...item.options])]) }, "Show all")),
    list,
    h("div.row.verdicts", confirm, keyButton("0", "No option fits", () => save(null))),
  );
}

/** An answer that has a label, in a line that `open`s it. */
export function labelledRow(item, open) {
  const agrees = item.label === item.answer;
  return h(
    "button.labelled",
    { onclick: open },
    h("span.clip", { dir: "auto" }, String(item.state ?? item.decision_id).slice(0, EXCERPT_LENGTH)),
    h(
      "span.row.wraps.note",
      `${item.question}:`,
      h("strong", nameOf(item, item.label)),
      !agrees && h("span", `(the answer was ${nameOf(item, item.answer)})`),
      item.audited && badge(agrees ? "audit: right" : "audit: wrong", agrees ? "good" : "bad"),
      h("span.time", when(item.labelled)),
    ),
  );
}

function option(item, label, number, probability, save) {
  const [name, key] = [nameOf(item, label), number <= DIGIT_KEYS ? String(number) : ""];
  const text = item.descriptions[item.options.indexOf(label)];
  const description = text.startsWith(`${name}: `) ? text.slice(name.length + 2) : text !== name && text;
  return h(
    label === item.answer ? "button.best" : "button",
    { "aria-keyshortcuts": key, onclick: () => save(label), "--share": probability ?? 0 },
    key && h("kbd", { "aria-hidden": "true" }, key),
    h("span.text", h("strong", name), label === item.answer && badge("answer", "accent"), description && h("span.note", description)),
    probability !== undefined && h("span.number", percent(probability)),
  );
}

/** `onsearch` gets the matches, the best first, or null once the box is empty. */
function searchBox(item, list, onsearch, onleave) {
  const fold = (text) => text.toLowerCase().replaceAll("_", " ");
  const box = h("input", {
    type: "search",
    "aria-label": "Find an option",
    "aria-keyshortcuts": "/",
    placeholder: `Search ${count(item.options.length)} options ( / )`,
  });
  box.oninput = () => {
    const query = fold(box.value).trim();
    const matches = (text) => query.split(/\s+/).every((word) => fold(text).includes(word));
    // The name itself, then the names with these words, then the descriptions with them.
    const rank = (label) => [fold(nameOf(item, label)) === query, matches(nameOf(item, label)), true].indexOf(true);
    const found = item.options.filter((_, index) => matches(item.descriptions[index]));
    onsearch(query ? found.sort((a, b) => rank(a) - rank(b)) : null);
  };
  box.onkeydown = (event) => {
    const first = list.querySelector("button");
    const action = {
      Enter: () => box.value.trim() && first?.click(),
      ArrowDown: () => first?.focus(),
      Escape: onleave,
    }[event.key];
    if (!action || event.isComposing) return;
    event.preventDefault();
    action();
  };
  list.onkeydown = (event) => {
    const { nextElementSibling, previousElementSibling } = event.target;
    const next = { ArrowDown: nextElementSibling, ArrowUp: previousElementSibling ?? box }[event.key];
    if (!next) return;
    event.preventDefault();
    next.focus();
  };
  return box;
}
