// The playground's request as it was typed, with its undo history. Both outlast a reload.

import { withoutFiles } from "./images.js";

const MAX_UNDO_STEPS = 20;
const SAVE_DELAY_MS = 300;

// Session storage belongs to one tab, so two tabs keep two drafts, and closing a tab deletes its own.
const PREFIX = `systemone-draft:${location.pathname}:`;
const keyOf = (account) => PREFIX + (account ?? "none");

export class Draft {
  #past = [];
  #future = [];
  #key = null;
  #timer;

  /** `form.save()` gives a snapshot that JSON can hold, and `form.restore(snapshot)` shows one. */
  constructor(form) {
    this.form = form;
    addEventListener("pagehide", () => this.#store());
  }

  /** What `undo` and `redo` would reverse or repeat, if anything. */
  get steps() {
    return [this.#past.at(-1)?.action, this.#future.at(-1)?.action];
  }

  /** Shows an account's draft, or the one from before keys were on. False if there is neither. */
  open(account) {
    this.#store();
    [this.#key, this.#past, this.#future] = [keyOf(account), [], []];
    try {
      const { current, past, future } = JSON.parse(sessionStorage.getItem(this.#key) ?? sessionStorage.getItem(keyOf(null)));
      if (account) sessionStorage.removeItem(keyOf(null));
      this.form.restore(current);
      [this.#past, this.#future] = [past, future];
      return true;
    } catch {
      return false; // nothing is stored, storage is blocked, or another version stored it
    }
  }

  /** Nothing is stored until the next `open`. */
  close() {
    [this.#key, this.#past, this.#future] = [null, [], []];
  }

  static deleteAll() {
    for (const key of Object.keys(sessionStorage)) if (key.startsWith(PREFIX)) sessionStorage.removeItem(key);
  }

  changed() {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#store(), SAVE_DELAY_MS);
  }

  /** Call it before an action that discards something. */
  checkpoint(action) {
    this.#past = [...this.#past, { action, snapshot: this.form.save() }].slice(-MAX_UNDO_STEPS);
    this.#future = [];
  }

  undo() {
    this.#step(this.#past, this.#future);
  }

  redo() {
    this.#step(this.#future, this.#past);
  }

  #step(from, to) {
    const { action, snapshot } = from.pop();
    to.push({ action, snapshot: this.form.save() });
    this.form.restore(snapshot);
  }

  /** The storage holds about 5 MB. What does not fit is left out: old images, all images, then the history. */
  #store() {
    if (!this.#key) return;
    const current = this.form.save();
    const noImages = (snapshot) => ({ ...snapshot, images: withoutFiles(snapshot.images) });
    const [past, future] = [this.#past, this.#future].map((steps) => steps.map((step) => ({ ...step, snapshot: noImages(step.snapshot) })));
    const versions = [
      { current, past: this.#past, future: this.#future },
      { current, past, future },
      { current: noImages(current), past, future },
      { current: noImages(current), past: [], future: [] },
    ];
    versions.some((version) => tryToStore(this.#key, version));
  }
}

function tryToStore(key, value) {
  try {
    sessionStorage.setItem(key, JSON.stringify(value));
    return true;
  } catch {
    return false;
  }
}
