// The card in which a person goes through a queue, by keyboard or by pointer.

import { count, fill, h, segmented } from "./dom.js";
import { advice, clearErrors, showError } from "./errors.js";
import { itemView, keyButton, nameOf } from "./review-item.js";
import { ReviewQueue } from "./review-queue.js";

const REASONS = { "Audit sample": "audit", Abstained: "abstained" };
const PURPOSES = {
  audit: "A random sample of the accepted answers. Your labels test the certified error rate, so skip as few as you can.",
  abstained: "Answers that were not accepted. Your labels go into the next training.",
};

export async function labellingCard(reviewer, questions, onAudit) {
  const [purpose, waiting, body] = [h("p.note.purpose"), h("span.muted.waiting"), h("div")];
  const status = h("span.muted.clip", { role: "status" });
  const card = h("section.card.labelling", { "aria-label": "Answers to label", tabIndex: -1 });
  const choice = { reason: reviewer ? "audit" : "abstained", question: "" };
  let queue;
  let running = null;

  /** Does nothing during another action, so that a second key press cannot label an answer that was never shown. */
  function act(action) {
    running ??= (async () => {
      card.ariaBusy = "true";
      const [earlierQueue, earlierItem] = [queue, queue.item];
      let failure;
      await Promise.resolve().then(action).catch((error) => (failure = error));
      draw(queue !== earlierQueue || queue.item !== earlierItem);
      if (failure) showError(card, advice(failure));
      [card.ariaBusy, running] = ["false", null];
    })();
  }

  function draw(hasMoved) {
    const { audit, abstained } = queue.waiting;
    clearErrors(card);
    purpose.textContent = PURPOSES[queue.reason];
    waiting.textContent = `${reviewer ? `${count(audit)} to audit · ` : ""}${count(abstained)} abstained`;
    if (!hasMoved) return;
    if (card.querySelector(":focus:not(select, [type=radio])")) card.focus({ preventScroll: true });
    fill(body, queue.item ? itemView(queue.item, save) : endOfQueue(queue.waiting[queue.reason], () => act(open)));
    if (body.getBoundingClientRect().top < 0) card.scrollIntoView();
  }

  async function open() {
    const opened = new ReviewQueue(choice.reason, choice.question);
    await opened.load();
    queue = opened;
  }

  async function choose(change) {
    Object.assign(choice, change);
    while (running) await running;
    act(open);
  }

  const save = (label) =>
    act(async () => {
      const { item } = queue;
      await queue.save(label);
      status.textContent = `Saved: ${nameOf(item, label)}`;
      if (item.reason === "audit") onAudit();
      await queue.forward();
    });

  const filter = h(
    "select",
    { "aria-label": "Question", onchange: () => choose({ question: filter.value }) },
    h("option", { value: "" }, "All questions"),
    questions.map((name) => h("option", { value: name }, name)),
  );
  const reasons = segmented("Queue", Object.keys(REASONS).slice(reviewer ? 0 : 1), (name) => choose({ reason: REASONS[name] }));
  const moves = [keyButton("b", "Back", () => act(() => queue.back())), keyButton("s", "Skip", () => act(() => queue.forward()))];
  fill(card, h("div.bar", reasons, questions.length > 1 && filter, waiting), purpose, body, h("div.bar.footer", status, h("div.row", moves)));
  await open();
  draw(true);
  card.refresh = () => queue.item || act(() => queue.load());
  card.onKey = (event) => pressControl(card, event);
  return card;
}

function endOfQueue(skipped, restart) {
  return h(
    "div.empty",
    h("h2", skipped ? "You have reached the end" : "Nothing waits for a label"),
    skipped ? h("button", { onclick: restart }, `Show the ${count(skipped)} skipped`) : h("p.muted", "New answers appear here as they come."),
  );
}

/** A shortcut activates the control that declares it, wherever the focus is, unless the key is that element's own. */
function pressControl(card, event) {
  const { key, target } = event;
  const isOwnKey = target.matches(key === "Enter" ? "a, button, select, [type=search]" : "[type=search]");
  if (isOwnKey || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  const declares = (control) => control.ariaKeyShortcuts.toLowerCase() === key.toLowerCase();
  const control = [...card.querySelectorAll("[aria-keyshortcuts]")].find(declares);
  if (!control) return;
  event.preventDefault();
  if (control.matches("input")) control.focus();
  else control.click();
}
