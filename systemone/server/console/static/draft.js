// The playground's request as it was typed, with its undo history. Both outlast a reload.

import { tabStorage } from "./session.js";

const MAX_UNDO_STEPS = 20;
const SAVE_DELAY_MS = 300;
const STORAGE_CHARACTERS = 5 * 2 ** 20;

const keyOf = (account) => `draft:${account ?? "none"}`;

/**
 * A step reverses its own `action` and nothing else. It has either a `removal`, the place of one
 * entry in a list, or a `snapshot` of the sections that an example replaced.
 */
export class Draft {
  #past = [];
  #future = [];
  #key;
  #timer;
  // Each section as an example left it. Replacing that loses nothing.
  #untouched = {};
  // Which images were last written, so that a keystroke does not write megabytes.
  #imageIds = null;

  constructor(form, account) {
    [this.form, this.#key] = [form, keyOf(account)];
    addEventListener("pagehide", () => this.#store());
  }

  /** What `undo` and `redo` would reverse or repeat, if anything. */
  get steps() {
    return [this.#past.at(-1)?.action, this.#future.at(-1)?.action];
  }

  /** Shows the account's draft, or the one from before keys were on. False if there is neither. */
  open() {
    try {
      const images = JSON.parse(tabStorage.get("images")) ?? {};
      const withImage = (key, value) => (key === "url" ? images[value] : value);
      const { current, past, future } = JSON.parse(tabStorage.get(this.#key) ?? tabStorage.get(keyOf()), withImage);
      tabStorage.remove(keyOf());
      this.form.restore(current);
      [this.#past, this.#future] = [past, future];
      return true;
    } catch {
      return false; // nothing is stored, or another version stored it
    }
  }

  changed() {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#store(), SAVE_DELAY_MS);
  }

  /** After an edit, a removal that was undone may no longer be in its place. */
  edited() {
    this.#future = this.#future.filter((step) => !step.removal);
  }

  removed(action, removal) {
    this.#add({ action, removal });
  }

  /** `load` replaces the sections with these `keys`. With no `action`, that cannot be undone. */
  replace(action, keys, load) {
    const textOf = (key) => withoutImages(this.form.sections[key].save()).text;
    if (action && keys.some((key) => textOf(key) !== this.#untouched[key])) this.#add({ action, snapshot: this.form.save(keys) });
    this.edited();
    load();
    for (const key of keys) this.#untouched[key] = textOf(key);
  }

  undo() {
    this.#step(this.#past, this.#future, (entries, { index, entry }) => entries.splice(index, 0, structuredClone(entry)));
  }

  redo() {
    this.#step(this.#future, this.#past, (entries, { index }) => entries.splice(index, 1));
  }

  #add(step) {
    this.#past = [...this.#past, step].slice(-MAX_UNDO_STEPS);
    this.#future = this.#future.slice(-MAX_UNDO_STEPS);
    this.edited();
  }

  #step(from, to, change) {
    const { action, removal, snapshot } = from.at(-1);
    if (snapshot) {
      to.push({ action, snapshot: this.form.save(Object.keys(snapshot.sections)) });
      this.form.restore(snapshot);
    } else {
      const apply = (entries) => {
        const placed = { ...removal, index: Math.min(removal.index, entries.length) };
        change(entries, placed);
        to.push({ action, removal: placed });
      };
      if (!this.form.changeList(removal, apply)) return;
    }
    from.pop();
  }

  /** What does not fit the storage is left out: the history's images, all images, then the history. */
  #store() {
    const current = this.form.save();
    const [whole, least] = [{ current, past: this.#past, future: this.#future }, { current, past: [], future: [] }].map(withoutImages);
    if (!tabStorage.set(this.#key, whole.text)) {
      tabStorage.remove("images");
      this.#imageIds = null;
      if (!tabStorage.set(this.#key, whole.text)) tabStorage.set(this.#key, least.text);
    }
    const ids = JSON.stringify([whole, least].map(({ images }) => Object.keys(images)));
    if (ids === this.#imageIds) return;
    this.#imageIds = ids;
    const mayFit = (images) => Object.values(images).reduce((sum, url) => sum + url.length, 0) < STORAGE_CHARACTERS;
    [whole.images, least.images, {}].some((images) => mayFit(images) && tabStorage.set("images", JSON.stringify(images)));
  }
}

/** JSON in which each image's `url` is its id, and the URLs by id. */
function withoutImages(value) {
  const images = {};
  const text = JSON.stringify(value, function (key, member) {
    if (key !== "url") return member;
    if (member) images[this.id] = member;
    return this.id;
  });
  return { text, images };
}
