// A response, drawn: what it cost, and then its decisions, its values or its ranking.

import { acceptance, bar, bars, block, marked, noulBars, optionBars, unacceptedNote } from "./answer-parts.js";
import { badge, count, facts, h, millis, percent, prose } from "./dom.js";
import { write } from "./json.js";
import { drawValues } from "./values.js";

const LOWEST_LABEL_MASS = 0.5;

/** `body` is the request. Its order is used, since an object's own puts numbers first. */
export function drawAnswers({ body, response, credits, ms }) {
  const summary = facts([
    ["Latency", millis(response.diagnostics?.total_latency_ms ?? ms)],
    ["Tokens", count(response.usage.input_tokens)],
    ["Credits", credits === null ? "Free" : count(Number(credits))],
    ["Model", response.model],
  ]);
  if (body.has("fields")) return [summary, drawValues(body, response)];
  if (body.has("documents")) return [summary, response.results.map((result, place) => ranked(result, place, body.get("documents")))];
  const drawn = ([name, question]) => decision(name, question, response.answers[name], response.diagnostics.questions[name]);
  return [summary, [...body.get("questions")].map(drawn)];
}

function decision(name, question, answer, { label_mass, accept, answered_by, in_scope, near_miss, suspended }) {
  const [verdict, rows] = outcome(answer, question);
  return block(
    name,
    answer.type,
    [verdict, acceptance(accept), in_scope === false && badge("out of scope", "warn")],
    answer.type === "noul" ? `p(true) ${answer.noul.toFixed(2)}` : `confidence ${answer.confidence.toFixed(2)}`,
    rows,
    answered_by && h("p.note", "Answered by ", h("strong", answered_by), "."),
    in_scope === false && h("p.note", "The state is unlike the rows that this question's classifier was trained on."),
    suspended && h("p.notice", "An audit found too many errors in this question's accepted answers, so none is accepted for now."),
    near_miss && h("p.notice", prose(`This question ${near_miss}.`)),
    unacceptedNote(accept),
    label_mass < LOWEST_LABEL_MASS && h("p.note", `Only ${percent(label_mass)} of the model's probability fell on these options.`),
  );
}

/** A level is named as the request wrote it, with all its digits. */
function outcome(answer, question) {
  if (answer.type === "noul") return [String(answer.noul >= 0.5), noulBars(answer.noul)];
  if (answer.type === "choice") return [answer.choice, optionBars(answer.probabilities)];
  const levels = question.get("criteria").map((level, index) => [`${index} · ${asText(level ?? "")}`, answer.probabilities[index]]);
  return [[answer.score.toFixed(2), h("span.muted", ` on a scale of 0 to ${levels.length - 1}`)], bars(levels)];
}

function ranked({ index, relevance_score, span, accept }, place, documents) {
  const given = documents[index];
  // The span of an object indexes the server's rendering of it, which does not come back.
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
