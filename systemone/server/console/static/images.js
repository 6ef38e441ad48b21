// The images of a request: chosen, dropped or pasted, and held as data URLs.

import { clearErrors, count, fill, h, icon, iconButton, showError } from "./dom.js";

const asDataUrl = (file) =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error(`${file.name} cannot be read. Is it a folder?`));
    reader.readAsDataURL(file);
  });

export class Images {
  urls = [];
  #list = h("div.thumbs");
  #picker = h("input", { type: "file", accept: "image/*", multiple: true, hidden: true });

  /** `model` gives the status of the model that is chosen. */
  constructor(model, onchange) {
    Object.assign(this, { model, onchange });
    this.#picker.onchange = () => this.add([...this.#picker.files]).then(() => (this.#picker.value = ""));
    this.button = h(
      "button.drop",
      { type: "button", onclick: () => this.#picker.click() },
      icon("image"),
      "Drop, paste or choose images",
    );
    this.element = h("div.images", this.#list, this.button, this.#picker);
  }

  /** Takes what is dropped or pasted anywhere while `area` is on the page. */
  listen(area) {
    const on = (type, handle) => document.addEventListener(type, (event) => area.isConnected && handle(event));
    const take = (event, { files }) => {
      area.classList.remove("dragging");
      if (!files.length) return;
      event.preventDefault();
      this.add([...files]);
    };
    on("dragover", (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      area.classList.add("dragging");
    });
    on("dragleave", () => area.classList.remove("dragging"));
    on("drop", (event) => take(event, event.dataTransfer));
    on("paste", (event) => {
      // Word and Excel put a picture of the text beside it. In a text box, the text is meant.
      const { types } = event.clipboardData;
      const isText = event.target.matches?.("input, textarea") && types.includes("text/plain") && types.includes("text/html");
      if (!isText) take(event, event.clipboardData);
    });
  }

  async add(files) {
    clearErrors(this.element);
    const { card: { name, limits }, image_bytes } = this.model();
    try {
      for (const file of files) {
        if (!limits.images) throw new Error(`${name} does not see images.`);
        if (this.urls.length >= limits.images) throw new Error(`${name} takes at most ${limits.images} images.`);
        if (file.type && !file.type.startsWith("image/")) throw new Error(`${file.name} is not an image.`);
        if (file.size > image_bytes) throw new Error(`${file.name} has ${count(file.size)} bytes; the limit is ${count(image_bytes)}.`);
        const url = await asDataUrl(file);
        this.set([...this.urls, url]);
      }
    } catch (error) {
      showError(this.element, error.message, this.button);
    }
  }

  set(urls) {
    this.urls = urls;
    const thumb = (src, index) =>
      h(
        "div.thumb",
        h("img", { src, alt: `Image ${index + 1}` }),
        iconButton("close", `Remove image ${index + 1}`, () => {
          clearErrors(this.element);
          this.set(this.urls.filter((_, other) => other !== index));
          this.button.focus();
        }),
      );
    fill(this.#list, urls.map(thumb));
    this.onchange();
  }
}
