// A response, drawn: bars for decisions, values and marked spans for extraction.

import { badge, count, facts, h, millis, percent } from "./dom.js";
import { Numeral, write } from "./json.js";

const MAX_BARS = 8;
const LOWEST_LABEL_MASS = 0.5;

/** `body` is the request. Its order is used, since an object's own puts numbers first. */
export function drawAnswers({ body, response, credits, ms }) {
  const names = [...(body.get("questions") ?? body.get("fields")).keys()];
  const summary = facts([
    ["Latency", millis(response.diagnostics?.total_latency_ms ?? ms)],
    ["Tokens", count(response.usage.input_tokens)],
    ["Credits", credits === null ? "Free" : count(Number(credits))],
    ["Model", response.model],
  ]);
  if (body.has("questions")) {
    const drawn = ([name, question]) => decision(name, question, response.answers[name], response.diagnostics.questions[name]);
    return [summary, [...body.get("questions")].map(drawn)];
  }
  const state = response.state_text ?? body.get("state");
  const spans = names.flatMap((name) => spansOf(response.answers[name]).map((span) => [...span, name]));
  return [
    summary,
    response.truncated && h("p.notice", "A value was too long, and is cut short."),
    spans.length > 0 && marked(state, spans),
    names.map((name) => value(name, response.answers[name])),
  ];
}

function block(name, type, verdict, note, ...rest) {
  return h(
    "article.answer",
    { "aria-label": name },
    h("div.bar", h("h3", name), badge(type), h("span.note", note)),
    h("p.verdict", verdict),
    rest,
  );
}

function decision(name, question, answer, { label_mass, accept, answered_by, in_scope }) {
  const [verdict, rows] = outcome(answer, question);
  const best = Math.max(...rows.map(([, share]) => share));
  const bars = rows.map(([label, share]) => bar(label, share, share === best));
  const rest = answer.type === "choice" ? bars.splice(MAX_BARS) : [];
  return block(
    name,
    answer.type,
    [verdict, acceptance(accept), in_scope === false && badge("out of scope", "warn")],
    answer.type === "noul" ? `p(true) ${answer.noul.toFixed(2)}` : `confidence ${answer.confidence.toFixed(2)}`,
    bars,
    rest.length > 0 && h("details", h("summary", `${rest.length} more`), rest),
    answered_by && h("p.note", "Answered by ", h("strong", answered_by), "."),
    in_scope === false && h("p.note", "The state is unlike the rows that this question's classifier was trained on."),
    accept === false && h("p.note", "The certified error rate does not cover this answer, so have it checked."),
    label_mass < LOWEST_LABEL_MASS &&
      h("p.note", `Only ${percent(label_mass)} of the model's probability fell on these options.`),
  );
}

/** `accept` is there only where a calibration or a classifier has a certified threshold. */
const acceptance = (accept) => accept !== undefined && (accept ? badge("accepted", "good") : badge("not accepted", "warn"));

/** A level is named as the request wrote it, with all its digits. */
function outcome(answer, question) {
  if (answer.type === "noul") {
    return [answer.noul >= 0.5 ? "true" : "false", [["true", answer.noul], ["false", 1 - answer.noul]]];
  }
  const rows = Object.entries(answer.probabilities);
  if (answer.type === "choice") return [answer.choice, rows.sort((a, b) => b[1] - a[1])];
  const level = (index) => `${index} · ${asText(question.get("criteria")[index] ?? "")}`;
  const scale = h("span.muted", ` on a scale of 0 to ${rows.length - 1}`);
  return [[answer.score.toFixed(2), scale], rows.map(([index, share]) => [level(index), share])];
}

function bar(label, share, best) {
  return h(
    best ? "div.share.best" : "div.share",
    h("span.label", label),
    h("span.track", { "aria-hidden": "true" }, h("span", { "--share": share })),
    h("span.number", percent(share)),
  );
}

function value(name, answer) {
  const { type, confidence, p_null } = answer;
  const absent = answer.value === null || answer.value.length === 0;
  const show = "median" in answer ? rounded : shown;
  const text = [answer.value].flat().map(show).join("; ") + (answer.unit ? ` ${answer.unit}` : "");
  const range = (step) => `${rounded(step.p10)} to ${rounded(step.p90)}`;
  return block(
    name,
    type,
    absent ? h("span.muted", "Not found") : text,
    absent && answer.guess !== undefined && `best guess: ${shown(answer.guess)}`,
    confidence !== undefined && bar("confidence", confidence, !absent),
    p_null !== undefined && bar("no value", p_null, absent),
    type === "estimate" && facts([["Median", rounded(answer.median)], ["80% range", range(answer)]]),
    type === "forecast" && facts(answer.steps.map((step, index) => [`Step ${index + 1}, 80% range`, range(step)])),
  );
}

const spansOf = (answer) => answer.spans ?? (answer.span && answer.value !== null ? [answer.span] : []);

/** Spans count code points, and may overlap. */
function marked(state, spans) {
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

const shown = (thing) => (typeof thing === "string" || thing instanceof Numeral ? String(thing) : JSON.stringify(thing));
const asText = (tree) => (typeof tree === "string" ? tree : write(tree));

/** An estimate's further digits mean nothing. It may be a date. */
function rounded(point) {
  if (typeof point !== "number") return String(point);
  return String(Math.abs(point) >= 1000 ? Math.round(point) : Number(point.toPrecision(4)));
}
