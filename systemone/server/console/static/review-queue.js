// The answers of one review queue, in the order in which they were shown, and the place among them.

import { get, post } from "./api.js";

const keyOf = (item) => `${item.decision_id} ${item.question}`;

export class ReviewQueue {
  #items = [];
  #position = 0;
  waiting = {};

  /** An empty `question` is all of them. */
  constructor(reason, question) {
    Object.assign(this, { reason, question });
  }

  /** Undefined at the end. An item that has been labelled here has `saved`. */
  get item() {
    return this.#items[this.#position];
  }

  /** Adds the newest items that have not been shown. Skipped ones still wait on the server. */
  async load() {
    const shown = new Set(this.#items.map(keyOf));
    const filter = this.question ? { question: this.question } : {};
    for (let from = 1; ; ) {
      const { items, waiting } = await get(`review/queue?${new URLSearchParams({ reason: this.reason, from, ...filter })}`);
      const fresh = items.filter((item) => !shown.has(keyOf(item)));
      this.waiting = waiting;
      this.#items.push(...fresh);
      from += items.length;
      if (fresh.length || !items.length || from > waiting[this.reason]) return;
    }
  }

  async save(label) {
    const { item } = this;
    await post("review/labels", { decision_id: item.decision_id, labels: { [item.question]: label }, audit: item.reason === "audit" });
    if (!item.saved) this.waiting[this.reason] -= 1;
    item.saved = { label };
  }

  async forward() {
    this.#position = Math.min(this.#position + 1, this.#items.length);
    if (!this.item) await this.load();
  }

  back() {
    this.#position = Math.max(0, this.#position - 1);
  }
}
