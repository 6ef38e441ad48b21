// The loaded models, and whether they answer.

import { get } from "./api.js";
import { badge, count, credits, facts, fill, h, heading, percent, poll, prose, table, whenChanged } from "./dom.js";
import { isClassifier, isReranker } from "./tasks.js";

const POLL_MS = 2000;

export async function modelsPage() {
  const page = h("div.page");
  const draw = whenChanged((status) => fill(page, status ? contents(status) : heading("Models", "", badge("No answer", "bad"))));
  draw(await get("status"));
  poll(page, POLL_MS, () => get("status").then(draw, () => draw(null)));
  return page;
}

function contents({ version, ready, models }) {
  const state = ready ? badge("Server ready", "good") : badge("Server not ready", "warn");
  return [heading("Models", `systemone ${version}. The first model is the default.`, state), models.filter(({ card }) => !isClassifier(card)).map(model)];
}

function model({ card, ready, on_demand, restarts, engine }) {
  const { capabilities, limits, pricing } = card;
  const onlyReranks = isReranker(card);
  const fitted = card.heads.filter(({ kind }) => !(onlyReranks && kind === "classifier"));
  const state = ready ? badge("Ready", "good") : on_demand && !engine ? badge("Loads when needed") : badge(engine ? "Restarting" : "Loading", "warn");
  const trained = fitted.some(({ kind }) => kind === "classifier") && capabilities.questions.length < 3;
  return h(
    "section.card.model",
    h("div.bar", h("h2", card.name), state),
    card.description && h("p.muted", prose(card.description)),
    facts([
      ["Engine", engine?.join(" · ") ?? "–"],
      ["Restarts", count(restarts)],
      ["Tasks", capabilities.tasks.join(", ")],
      ["Question types", [...capabilities.questions, trained && "and the trained questions below"].filter(Boolean).join(", ") || "none"],
      ["Context", limits.contextTokens ? `${count(limits.contextTokens)} tokens` : "–"],
      ...(onlyReranks ? [] : sizes(limits)),
      [`Price of a ${onlyReranks ? "document" : "question"}`, `${credits(pricing.creditsPerBlock)} per ${count(pricing.bytesPerBlock)} bytes`],
    ]),
    fitted.length > 0 && heads(fitted),
  );
}

const sizes = ({ questions, choiceOptions, images }) => [
  ["Questions", `up to ${count(questions)}`],
  ["Options", `up to ${count(choiceOptions)}`],
  ["Images", images ? `up to ${images}` : "none"],
];

function heads(all) {
  const row = ({ question, type, kind, file, rows, guarantee }) => [
    [h("strong", question), badge(type)],
    [h("div", file), h("div.note", `${kind} from ${count(rows)} rows`)],
    guarantee ? promise(guarantee) : h("span.muted", "None: its answers have no accept."),
  ];
  const title = "Calibrations and classifiers";
  return h("div.heads", h("h3", title), table(title, ["Question", "File", "Guarantee"], all.map(row)));
}

function promise({ maxError, confidence, threshold, coverage, teacher, options }) {
  const exactly = (share) => `${Number((share * 100).toPrecision(6))}%`;
  const wrong = teacher ? `differ from those of ${teacher}` : "are wrong";
  return [
    maxError < 1 && h("div", `At most ${exactly(maxError)} of the accepted answers ${wrong}, with ${exactly(confidence)} confidence.`),
    ...options.map(({ option, figure, minimum }) => h("div", `The ${figure} of ${option} is at least ${exactly(minimum)}.`)),
    h("div.note", `The threshold is ${threshold.toFixed(3)}, and ${percent(coverage)} of the held-out rows were accepted.`),
  ];
}
