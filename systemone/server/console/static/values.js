// An extraction, drawn: the state with its spans marked, and each field's value.

import { acceptance, bar, block, marked, noulBars, optionBars, unacceptedNote } from "./answer-parts.js";
import { badge, facts, h, percent, table } from "./dom.js";

export function drawValues(body, response) {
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
  const { type, confidence, p_null, accept, records } = answer;
  const absent = answer.value === null || (type === "list" && answer.value.length === 0);
  const range = (step) => `${rounded(step.p10)} to ${rounded(step.p90)}`;
  return block(
    name,
    type,
    [absent ? h("span.muted", "Not found") : verdict(answer), acceptance(accept)],
    absent && answer.guess !== undefined && `best guess: ${answer.guess}`,
    records?.length > 0 && recordTable(name, records),
    type === "noul" && noulBars(answer.noul),
    type === "choice" ? optionBars(answer.probabilities) : confidence !== undefined && bar("confidence", confidence, !absent),
    p_null !== undefined && bar("no value", p_null, absent),
    type === "estimate" && facts([["Median", rounded(answer.median)], ["80% range", range(answer)]]),
    type === "forecast" && facts(answer.steps.map((step, index) => [`Step ${index + 1}, 80% range`, range(step)])),
    !absent && [answer.grounded].flat().includes(false) && h("p.note", "The model wrote this; it was not computed from a phrase of the state."),
    unacceptedNote(accept),
  );
}

function verdict(answer) {
  if (answer.records) return `${answer.records.length} record${answer.records.length === 1 ? "" : "s"}`;
  return [answer.value].flat().map("median" in answer ? rounded : String).join("; ") + (answer.unit ? ` ${answer.unit}` : "");
}

function recordTable(name, records) {
  const cell = (answer) => {
    const sure = answer.value === null ? answer.p_null : (answer.confidence ?? Math.max(answer.noul, 1 - answer.noul));
    const warning = answer.accept === false && badge("not accepted", "warn");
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
