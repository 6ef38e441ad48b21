// A response, drawn: what it cost, and then its decisions, its values or its ranking.

import { badge, count, facts, h, millis, percent, prose, table } from "./dom.js";
import { write } from "./json.js";

const MAX_BARS = 8;
const LOWEST_LABEL_MASS = 0.5;
const REASONS = {
  unsure: "Its probability is too low for the certified error rate to cover it, so have it checked.",
  out_of_scope: "The state is unlike the rows that this question was fitted on, so have the answer checked.",
  suspended: "An audit found too many errors in this question's accepted answers, so none is accepted for now.",
  not_certified: "No certified error rate covers this answer.",
};

/** `body` is the request. Its order is used, since an object's own puts numbers first. */
export function drawAnswers({ body, response, credits, ms }) {
  const summary = facts([
    ["Latency", millis(response.diagnostics?.total_latency_ms ?? ms)],
    ["Tokens", count(response.usage.input_tokens)],
    ["Credits", credits === null ? "Free" : count(Number(credits))],
    ["Model", response.model],
    ...(response.diagnostics?.windows ? [["Windows", count(response.diagnostics.windows)]] : []),
  ]);
  if (body.has("fields")) return [summary, drawValues(body, response)];
  if (body.has("documents")) return [summary, response.results.map((result, place) => ranked(result, place, body.get("documents")))];
  const drawn = ([name, question]) => decision(name, question, body.get("state"), response.answers[name], response.diagnostics.questions[name]);
  return [summary, [...body.get("questions")].map(drawn)];
}

function decision(name, question, state, answer, { label_mass, accept, reason, answered_by, in_scope, near_miss, comparisons, inspection }) {
  const [verdict, rows] = outcome(answer, question);
  return block(
    name,
    answer.type,
    [verdict, acceptance(accept), in_scope === false && badge("out of scope", "warn")],
    answer.type === "noul" ? `p(true) ${answer.noul.toFixed(2)}` : `confidence ${answer.confidence.toFixed(2)}`,
    rows,
    // The span of an object indexes the server's rendering of it, which does not come back.
    answer.span && typeof state === "string" && h("details", h("summary", "The window that decided"), marked(Array.from(state).slice(...answer.span).join(""), [])),
    answered_by && h("p.note", "Answered by ", h("strong", answered_by), "."),
    reason && h("p.note", REASONS[reason]),
    near_miss && h("p.notice", prose(`This question ${near_miss}.`)),
    label_mass < LOWEST_LABEL_MASS && h("p.note", `Only ${percent(label_mass)} of the model's probability fell on these options.`),
    comparisons && compared(comparisons),
    inspection && inspected(inspection, answer, question),
  );
}

function compared(comparisons) {
  const line = ({ text, holds }) => h("li", h("q", text), badge(String(holds), holds ? "good" : "plain"));
  return h("div.findings", h("h4", "Compared exactly with the state"), h("ul", comparisons.map(line)));
}

function inspected({ texts, next_tokens, reversed, empty_state, warning }, answer, question) {
  const variations = [["As asked", answer], ["Options reversed", reversed], ["Empty state", empty_state]];
  const likeliest = (it) => sharesOf(it, question).reduce((best, row) => (row[1] > best[1] ? row : best));
  const variation = ([title, it]) => [title, `${likeliest(it)[0]} (${percent(likeliest(it)[1])})`];
  // In quotes, so that a token's spaces and line breaks show.
  const tokens = Object.entries(next_tokens ?? {}).map(([token, share]) => [JSON.stringify(token), share]);
  return h(
    "div.findings",
    { role: "group", "aria-label": "Inspection" },
    h("h4", "Inspection"),
    warning && h("p.notice", warning),
    facts(variations.map(variation)),
    tokens.length > 0 && h("details", h("summary", "The likeliest next tokens"), bars(tokens.sort(byShare))),
    texts.length > 0 && h("details", h("summary", "The text that the model read"), texts.map((text) => h("pre", { tabIndex: 0 }, text))),
  );
}

function outcome(answer, question) {
  const shares = sharesOf(answer, question);
  if (answer.type === "noul") return [String(answer.noul >= 0.5), bars(shares)];
  if (answer.type === "choice") return [answer.choice, optionBars(answer.probabilities)];
  return [[answer.score.toFixed(2), h("span.muted", ` on a scale of 0 to ${shares.length - 1}`)], bars(shares)];
}

/** Each option's name and probability. A level is named as the request wrote it, with all its digits. */
function sharesOf({ type, noul, probabilities }, question) {
  if (type === "noul") return sides(noul);
  if (type === "choice") return Object.entries(probabilities);
  return question.get("criteria").map((level, index) => [`${index} · ${asText(level ?? "")}`, probabilities[index]]);
}

function ranked({ index, relevance_score, span, accept }, place, documents) {
  const given = documents[index];
  const spans = span && typeof given === "string" ? [[...span, "best passage"]] : [];
  return h(
    "article.answer",
    { "aria-label": `Document ${index}` },
    h("div.bar", h("h3", `Rank ${place + 1}`), acceptance(accept), h("span.note", `document ${index}`)),
    marked(asText(given), spans),
    bar("relevance", relevance_score, place === 0),
  );
}

const asText = (tree) => (typeof tree === "string" ? tree : write(tree));

function drawValues(body, response) {
  const answers = [...body.get("fields").keys()].map((name) => [name, response.answers[name]]);
  const spans = answers.flatMap(spansOf);
  return [
    response.truncated && h("p.notice", "A value was too long, and is cut short."),
    spans.length > 0 && marked(response.state_text ?? body.get("state"), spans),
    answers.map(value),
  ];
}

function spansOf([name, answer]) {
  if (answer.records) return answer.records.flatMap(Object.entries).flatMap(spansOf);
  const spans = answer.spans ?? (answer.span && answer.value !== null ? [answer.span] : []);
  return spans.map((span) => [...span, name]);
}

function value([name, answer]) {
  const { type, confidence, p_null, accept, reason, records } = answer;
  const absent = answer.value === null || (type === "list" && answer.value.length === 0);
  const range = (step) => `${rounded(step.p10)} to ${rounded(step.p90)}`;
  return block(
    name,
    type,
    [absent ? h("span.muted", "Not found") : verdict(answer), acceptance(accept)],
    absent && answer.guess !== undefined && `best guess: ${answer.guess}`,
    records?.length > 0 && recordTable(name, records),
    type === "noul" && bars(sides(answer.noul)),
    type === "choice" ? optionBars(answer.probabilities) : confidence !== undefined && bar("confidence", confidence, !absent),
    p_null !== undefined && bar("no value", p_null, absent),
    type === "estimate" && facts([["Median", rounded(answer.median)], ["80% range", range(answer)]]),
    type === "forecast" && facts(answer.steps.map((step, index) => [`Step ${index + 1}, 80% range`, range(step)])),
    !absent && [answer.grounded].flat().includes(false) && h("p.note", "The model wrote this; it was not computed from a phrase of the state."),
    reason && h("p.note", REASONS[reason]),
  );
}

function verdict(answer) {
  if (answer.records) return `${answer.records.length} record${answer.records.length === 1 ? "" : "s"}`;
  return [answer.value].flat().map("median" in answer ? rounded : String).join("; ") + [answer.unit, answer.time_zone].filter(Boolean).map((text) => ` ${text}`).join("");
}

function recordTable(name, records) {
  const cell = (answer) => {
    const sure = answer.value === null ? answer.p_null : (answer.confidence ?? Math.max(answer.noul, 1 - answer.noul));
    const warning = answer.accept === false && badge(["not accepted", answer.reason?.replaceAll("_", " ")].filter(Boolean).join(": "), "warn");
    return [h("div", answer.value === null ? "–" : verdict(answer)), h("div.note", percent(sure), warning)];
  };
  return [
    table(`The records of ${name}`, Object.keys(records[0]), records.map((record) => Object.values(record).map(cell))),
    h("p.note", "Under each value is its confidence."),
  ];
}

/** An estimate's further digits mean nothing. It may be a date. */
function rounded(point) {
  if (typeof point !== "number") return String(point);
  return String(Math.abs(point) >= 1000 ? Math.round(point) : Number(point.toPrecision(4)));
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

/** `accept` is there only where a calibration or a classifier has a certified threshold. */
const acceptance = (accept) => accept !== undefined && (accept ? badge("accepted", "good") : badge("not accepted", "warn"));

function bar(label, share, best) {
  return h(
    best ? "div.share.best" : "div.share",
    h("span.label", label),
    h("span.track", { "aria-hidden": "true" }, h("span", { "--share": share })),
    h("span.number", percent(share)),
  );
}

/** Takes pairs of a label and its probability, and folds away all but the first `shown`. */
function bars(rows, shown = Infinity) {
  const best = rows.reduce((most, [, share]) => Math.max(most, share), 0);
  const all = rows.map(([label, share]) => bar(label, share, share === best));
  const rest = all.splice(shown);
  return [all, rest.length > 0 && h("details", h("summary", `${rest.length} more`), rest)];
}

const byShare = (a, b) => b[1] - a[1];
const optionBars = (probabilities) => bars(Object.entries(probabilities).sort(byShare), MAX_BARS);
const sides = (share) => [["true", share], ["false", 1 - share]];

/** A span is a start, an end and a name. Spans count code points, and may overlap. */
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
