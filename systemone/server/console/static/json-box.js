// Reads JSON from a text area, and points at the text that an error is about.

import { Refusal, advice, showError } from "./errors.js";
import { parse } from "./json.js";

/** `place` is where the box's value goes in the request. */
export function readJson(box, place, remark = "") {
  try {
    return parse(box.value);
  } catch ({ message, range }) {
    throw new Refusal(message + remark, { place, range });
  }
}

/** `path` is the refusal's place within the box's value, such as `.team.criteria`. */
export function blameJson(box, refusal, path) {
  const subject = path ? `\`${path.replace(/^\./, "")}\`` : "";
  const range = refusal.range ?? rangeOf(box.value, path);
  showError(box.parentElement, subject ? `${subject}: ${advice(refusal)}` : advice(refusal), box);
  if (range) box.setSelectionRange(...range);
}

/** A missing key has no range, so its nearest parent's is taken. */
function rangeOf(text, path) {
  const ranges = new Map();
  try {
    parse(text, ranges);
  } catch {
    return null; // edited while the request ran
  }
  const parents = [...ranges.keys()].filter((each) => path.startsWith(each) && /^([.[]|$)/.test(path.slice(each.length)));
  return ranges.get(parents.at(-1));
}
