// The parts that the answers of every task are drawn from.

import { badge, h, percent } from "./dom.js";

const MAX_BARS = 8;

export function block(name, type, verdict, note, ...rest) {
  return h(
    "article.answer",
    { "aria-label": name },
    h("div.bar", h("h3", name), badge(type), h("span.note", note)),
    h("p.verdict", verdict),
    rest,
  );
}

/** `accept` is there only where a calibration or a classifier has a certified threshold. */
export const acceptance = (accept) => accept !== undefined && (accept ? badge("accepted", "good") : badge("not accepted", "warn"));

export const unacceptedNote = (accept) =>
  accept === false && h("p.note", "The certified error rate does not cover this answer, so have it checked.");

export function bar(label, share, best) {
  return h(
    best ? "div.share.best" : "div.share",
    h("span.label", label),
    h("span.track", { "aria-hidden": "true" }, h("span", { "--share": share })),
    h("span.number", percent(share)),
  );
}

/** Takes pairs of a label and its probability, and folds away all but the first `shown`. */
export function bars(rows, shown = Infinity) {
  const best = rows.reduce((most, [, share]) => Math.max(most, share), 0);
  const all = rows.map(([label, share]) => bar(label, share, share === best));
  const rest = all.splice(shown);
  return [all, rest.length > 0 && h("details", h("summary", `${rest.length} more`), rest)];
}

export const optionBars = (probabilities) => bars(Object.entries(probabilities).sort((a, b) => b[1] - a[1]), MAX_BARS);
export const noulBars = (share) => bars([["true", share], ["false", 1 - share]]);

/** A span is a start, an end and a name. Spans count code points, and may overlap. */
export function marked(state, spans) {
  const points = Array.from(state);
  const cuts = [...new Set([0, points.length, ...spans.flatMap(([start, end]) => [start, end])])];
  cuts.sort((a, b) => a - b);
  const pieces = cuts.slice(1).map((to, index) => {
    const from = cuts[index];
    const text = points.slice(from, to).join("");
    const over = spans.filter(([start, end]) => start <= from && to <= end);
    if (!over.length) return text;
    const names = (some) => some.map(([, , name]) => name).join(", ");
    return h("mark", { title: names(over), "data-names": names(over.filter(([, end]) => end === to)) }, text);
  });
  return h("p.marked", { tabIndex: 0 }, pieces);
}
