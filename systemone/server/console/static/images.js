// The images of a request: chosen, dropped or pasted, and held as data URLs.

import { bytes, count, fill, h, icon, iconButton, newId } from "./dom.js";
import { advice, clearErrors, showError } from "./errors.js";

const PROMPT = "Drop, paste or choose images";
const SERVER_READS = /^image\/(png|jpeg|webp|gif|bmp|tiff|avif|heic|heif)$/;
// Models scale an image to less than this, and a larger one costs more credits.
const MAX_SIDE = 2560;
const MIN_SIDE = 16;
const QUALITY = 0.9;

const asDataUrl = (file) =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error(`${file.name} cannot be read. Is it a folder?`));
    reader.readAsDataURL(file);
  });

export class Images {
  ready = Promise.resolve();
  // Whether images were too large to store with the draft.
  #lost = false;
  #images = [];
  #notes = h("div.notes", { role: "status" });
  #list = h("div.thumbs");
  #picker = h("input", { type: "file", accept: "image/*,.heic,.heif", multiple: true, hidden: true });

  /** `model` gives the status of the model that is chosen. */
  constructor(model, onremove, onchange) {
    Object.assign(this, { model, onremove, onchange });
    this.#picker.onchange = () => this.add([...this.#picker.files]).then(() => (this.#picker.value = ""));
    this.button = h("button.drop", { type: "button", onclick: () => this.#picker.click() }, icon("image"), PROMPT);
    this.element = h("div.images", this.#list, this.#notes, this.button, this.#picker);
  }

  /** Takes what is dropped or pasted anywhere while `area` is on the page. */
  listen(area) {
    const on = (type, handle) => document.addEventListener(type, (event) => area.isConnected && !this.element.hidden && handle(event));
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

  /** Files are added one after another. `ready` resolves when the last has been read and shrunk. */
  add(files) {
    clearErrors(this.element);
    this.button.lastChild.textContent = "Reading the images…";
    const done = () => (this.button.lastChild.textContent = PROMPT);
    this.ready = this.ready.then(() => this.#addEach(files)).finally(done);
    return this.ready;
  }

  async #addEach(files) {
    const { card: { name, limits }, image_bytes, image_pixels } = this.model();
    for (const file of files) {
      try {
        if (!limits.images) throw new Error(`${name} does not see images. Choose a model that does.`);
        if (this.#images.length >= limits.images) throw new Error(`${name} takes at most ${limits.images} images. Remove one to add ${file.name}.`);
        if (file.type && !file.type.startsWith("image/")) throw new Error(`${file.name} is not an image. Choose a JPEG or a PNG.`);
        const { blob, note } = await fit(file, { maxBytes: image_bytes, maxPixels: image_pixels });
        const url = await asDataUrl(blob);
        this.#set([...this.#images, { id: newId(), url, note }]);
      } catch (error) {
        showError(this.element, error.message, this.button);
      }
    }
  }

  value() {
    return this.#images.length ? this.#images.map((image) => image.url) : undefined;
  }

  /** An example's images are functions that draw them. */
  load(drawings = []) {
    this.restore({ images: drawings.map((draw) => ({ id: newId(), url: draw() })), lost: false });
  }

  save() {
    return { images: this.#images, lost: this.#lost };
  }

  /** An image that was too large to store comes back with no `url`. */
  restore(saved) {
    const images = saved.images.filter(({ url }) => url);
    const lost = saved.lost || images.length < saved.images.length;
    [this.#images, this.#lost] = [images, lost];
    const thumb = ({ url }, index) =>
      h("div.thumb", h("img", { src: url, alt: `Image ${index + 1}` }), iconButton("close", `Remove image ${index + 1}`, () => this.#remove(index)));
    fill(this.#list, images.map(thumb));
    fill(
      this.#notes,
      images.map(({ note }) => note && h("p.note", note)),
      lost && h("p.notice", "The images were too large to keep through a reload. Add them again."),
    );
  }

  changeList(removal, change) {
    const images = [...this.#images];
    change(images);
    this.#set(images);
    return true;
  }

  blame(refusal) {
    const index = Number(refusal.place.match(/\[(\d+)]/)?.[1]);
    const control = this.#list.children[index]?.querySelector("button");
    showError(this.element, advice(refusal, control ? `Image ${index + 1}` : "This request"), control ?? this.button);
  }

  #set(images) {
    this.restore({ images, lost: false });
    this.onchange();
  }

  #remove(index) {
    this.onremove(`removing image ${index + 1}`, { index, entry: this.#images[index] });
    clearErrors(this.element);
    this.#set(this.#images.toSpliced(index, 1));
    this.button.focus();
  }
}

/** Gives the file itself if it fits. Otherwise gives a JPEG, and a `note` that says what was done. */
async function fit(file, { maxBytes, maxPixels }) {
  const readable = !file.type || SERVER_READS.test(file.type);
  // This also applies a photo's EXIF orientation, which the JPEG will not carry.
  const bitmap = await createImageBitmap(file).catch(() => null);
  const pixels = bitmap ? bitmap.width * bitmap.height : 0;
  try {
    if (readable && file.size <= maxBytes && pixels <= maxPixels) return { blob: file, note: !bitmap && `This browser cannot show ${file.name}, but sends it as it is.` };
    if (!bitmap && !readable) throw new Error(`${file.name} is in a format that this browser cannot read. Save it as JPEG or PNG.`);
    const longest = bitmap ? Math.max(bitmap.width, bitmap.height) : 0;
    let scale = Math.min(1, MAX_SIDE / longest, Math.sqrt(maxPixels / pixels));
    for (; scale * longest >= Math.min(MIN_SIDE, longest || Infinity); scale *= 0.7) {
      const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.max(1, Math.floor(side * scale)));
      const blob = await toJpeg(bitmap, width, height);
      const note = `${file.name} (${bytes(file.size)}) is sent as a JPEG of ${count(width)} × ${count(height)} pixels (${bytes(blob.size)}).`;
      if (blob.size <= maxBytes) return { blob, note };
    }
    throw new Error(`${file.name} is over the limit of ${bytes(maxBytes)}, and this browser cannot shrink it. Save it as a smaller JPEG or PNG.`);
  } finally {
    bitmap?.close();
  }
}

function toJpeg(bitmap, width, height) {
  const canvas = new OffscreenCanvas(width, height);
  const context = Object.assign(canvas.getContext("2d"), { fillStyle: "#fff", imageSmoothingQuality: "high" });
  context.fillRect(0, 0, width, height); // a JPEG would turn transparent pixels black
  context.drawImage(bitmap, 0, 0, width, height);
  return canvas.convertToBlob({ type: "image/jpeg", quality: QUALITY });
}
