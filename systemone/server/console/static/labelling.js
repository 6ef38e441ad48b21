// The card in which a person goes through a queue and corrects labels, by keyboard or by pointer.

import { get, post } from "./api.js";
import { count, fill, h, prose, segmented } from "./dom.js";
import { advice, clearErrors, showError } from "./errors.js";
import { answerView, keyButton, labelledRow, nameOf } from "./review-answer.js";

const SEARCH_DELAY_MS = 300;
const LISTS = { "Audit sample": "audit", Abstained: "abstained", Labelled: "labelled" };
const PURPOSES = {
  audit: "A random sample of the accepted answers. Your labels test the certified error rate, so skip as few as you can.",
  abstained: "Answers that were not accepted. Your labels go into the next training.",
  labelled: "The latest labels from the queues. Choose one to correct it; an audit's test is then run again.",
};

const keyOf = (item) => `${item.decision_id} ${item.question}`;
const query = (values) => new URLSearchParams(Object.entries(values).filter(([, value]) => value));
const unseen = (items, seen) => items.filter((item) => !seen.some((other) => keyOf(other) === keyOf(item)));

/** The answers of one queue, in the order in which they were shown, and the place among them. */
class Queue {
  #items = [];
  #position = 0;

  constructor({ list, question }) {
    Object.assign(this, { list, question });
  }

  /** Undefined at the end. */
  get item() {
    return this.#items[this.#position];
  }

  /** Adds the newest items that have not been shown. Skipped ones still wait on the server. */
  async load() {
    for (let from = 1; ; ) {
      const { items, waiting } = await get(`review/queue?${query({ reason: this.list, question: this.question, from })}`);
      const fresh = unseen(items, this.#items);
      this.waiting = waiting;
      this.#items.push(...fresh);
      from += items.length;
      if (fresh.length || !items.length || from > waiting[this.list]) return;
    }
  }

  async forward() {
    this.#position = Math.min(this.#position + 1, this.#items.length);
    if (!this.item) await this.load();
  }

  back() {
    this.#position = Math.max(0, this.#position - 1);
  }

  withoutItem(act, restart) {
    const skipped = this.waiting[this.list];
    return h(
      "div.empty",
      h("h2", skipped ? "You have reached the end" : "Nothing waits for a label"),
      skipped ? h("button", { onclick: () => act(restart) }, `Show the ${count(skipped)} skipped`) : h("p.muted", "New answers appear here as they come."),
    );
  }
}

/** The latest labels, of which `item` is open to be corrected. */
class LatestLabels {
  #items = [];
  #hasOlder = true;
  list = "labelled";

  constructor({ question, id, wrong }) {
    this.filter = { question, id, wrong };
  }

  async load() {
    const { items, more } = await get(`review/labels?${query({ ...this.filter, from: this.#items.length + 1 })}`);
    this.#items.push(...unseen(items, this.#items));
    this.#hasOlder = more;
  }

  forward() {
    this.item = undefined;
  }

  back() {
    this.forward();
  }

  withoutItem(act) {
    const rows = this.#items.map((item) => labelledRow(item, () => act(() => (this.item = item))));
    const older = this.#hasOlder && h("button.quiet", { onclick: () => act(() => this.load(), true) }, "Show older");
    return rows.length ? h("div.latest", rows, older) : h("p.empty.muted", "There are no such labels.");
  }
}

export async function labellingCard(reviewer, questions, onAudit) {
  const [purpose, waiting, body] = [h("p.note.purpose"), h("span.muted.waiting"), h("div")];
  const status = h("span.muted", { role: "status" });
  const card = h("section.card.labelling", { "aria-label": "Answers to label", tabIndex: -1 });
  const choice = { list: reviewer ? "audit" : "abstained" };
  let source;
  let running = null;

  /** Does nothing during another action, so that a second key press cannot label an answer that was never shown. */
  function act(action, redraws = false) {
    running ??= (async () => {
      card.ariaBusy = "true";
      const [earlierSource, earlierItem] = [source, source.item];
      let failure;
      await Promise.resolve().then(action).catch((error) => (failure = error));
      [card.ariaBusy, running] = ["false", null];
      draw(redraws || source !== earlierSource || source.item !== earlierItem);
      if (failure) showError(card, advice(failure));
    })();
  }

  function draw(hasMoved) {
    const isQueue = source instanceof Queue;
    const counts = Object.entries(source.waiting ?? {}).sort().reverse();
    clearErrors(card);
    lists.select(Object.keys(LISTS).find((name) => LISTS[name] === source.list));
    purpose.textContent = PURPOSES[source.list];
    waiting.textContent = counts.map(([list, size]) => `${count(size)} ${list === "audit" ? "to audit" : list}`).join(" · ");
    [finder.hidden, skip.hidden, back.hidden] = [isQueue || Boolean(source.item), !isQueue, !isQueue && !source.item];
    if (!hasMoved) return;
    if (body.contains(document.activeElement) || document.activeElement.matches(".footer button")) card.focus({ preventScroll: true });
    fill(body, source.item ? answerView(source.item, save) : source.withoutItem(act, open));
    if (source.item && body.getBoundingClientRect().top < 0) card.scrollIntoView();
  }

  async function open() {
    const opened = new (choice.list === "labelled" ? LatestLabels : Queue)(choice);
    await opened.load();
    source = opened;
  }

  async function choose(change) {
    Object.assign(choice, change);
    while (running) await running;
    status.textContent = "";
    act(open);
  }

  const save = (label) =>
    act(async () => {
      const { item } = source;
      // Only a label that this page has shown is replaced, since several people may share a key.
      const replace = item.label !== undefined;
      const request = { decision_id: item.decision_id, labels: { [item.question]: label }, audit: item.reason === "audit", replace };
      const { labels, overruled } = await post("review/labels", request);
      if (!replace) source.waiting[source.list] -= 1;
      Object.assign(item, labels[item.question]);
      const name = nameOf(item, item.label);
      const stands = `Not saved: a reviewer has labelled it ${name}, and that label stands.`;
      status.textContent = overruled ? `${stands}${reviewer ? " Go back to replace it." : ""}` : `Saved: ${name}`;
      status.className = overruled ? "notice" : "muted";
      if (item.audited) onAudit();
      await source.forward();
    });

  const lists = segmented("Queue", Object.keys(LISTS).slice(reviewer ? 0 : 1), (name) => choose({ list: LISTS[name] }));
  const filter = h(
    "select",
    { "aria-label": "Question", onchange: () => choose({ question: filter.value }) },
    h("option", { value: "" }, "All questions"),
    questions.map((name) => h("option", { value: name }, name)),
  );
  const finder = labelFinder(reviewer, choose);
  const [back, skip] = [keyButton("b", "Back", () => act(() => source.back())), keyButton("s", "Skip", () => act(() => source.forward()))];
  fill(card, h("div.bar.wraps", lists, questions.length > 1 && filter, waiting), purpose, finder, body, h("div.bar.footer", status, h("div.row", back, skip)));
  await open();
  draw(true);
  // It is no action, since a key that is pressed meanwhile must not be dropped.
  card.refresh = async () => {
    const queue = source;
    if (running || queue.item || !(queue instanceof Queue)) return;
    const failure = await queue.load().catch((error) => error);
    if (running || queue !== source) return;
    draw(Boolean(queue.item));
    if (failure) card.append(h("p.error", prose(advice(failure))));
  };
  return card;
}

function labelFinder(reviewer, choose) {
  let timer;
  const oninput = ({ target }) => {
    clearTimeout(timer);
    timer = setTimeout(() => choose({ id: target.value.trim() }), SEARCH_DELAY_MS);
  };
  const onlyWrong = h("input", { type: "checkbox", onchange: () => choose({ wrong: onlyWrong.checked }) });
  return h(
    "div.row.wraps.finder",
    h("input", { type: "search", "aria-label": "Find a decision's labels", placeholder: "Find any label by its decision id", oninput }),
    reviewer && h("label.row", onlyWrong, "Only wrong audits"),
  );
}

/** A shortcut activates the control that declares it, wherever the focus is, unless the key is that element's own. */
addEventListener("keydown", (event) => {
  const { key, target } = event;
  const controls = [...document.querySelectorAll(".labelling [aria-keyshortcuts]:not([hidden])")];
  const control = controls.find(({ ariaKeyShortcuts }) => ariaKeyShortcuts.toLowerCase() === key?.toLowerCase());
  if (!control || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  if (target.matches(key === "Enter" ? "a, button, [type=search]" : "[type=search]")) return;
  event.preventDefault();
  if (control.matches("input")) control.focus();
  else control.click();
});
