// Makes an image file fit the server's limits.

import { bytes, count } from "./dom.js";

const SERVER_READS = /^image\/(png|jpeg|webp|gif|bmp|tiff|avif)$/;
// Models scale an image to less than this, and a larger one costs more credits.
const MAX_SIDE = 2560;
const MIN_SIDE = 16;
const QUALITY = 0.9;

/** Gives the file itself if it fits. Otherwise gives a JPEG, and a `note` that says what was done. */
export async function fit(file, { maxBytes, maxPixels }) {
  const readable = !file.type || SERVER_READS.test(file.type);
  // This also applies a photo's EXIF orientation, which the JPEG will not carry.
  const bitmap = await createImageBitmap(file).catch(() => null);
  const pixels = bitmap ? bitmap.width * bitmap.height : 0;
  try {
    if (readable && file.size <= maxBytes && pixels <= maxPixels) return { blob: file };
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
