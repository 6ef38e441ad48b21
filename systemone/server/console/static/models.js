// The loaded models, and whether they answer.

import { get } from "./api.js";
import { badge, count, credits, facts, fill, h, heading, percent, table } from "./dom.js";
import { isReranker } from "./tasks.js";

const POLL_MS = 2000;

export async function modelsPage() {
  const page = h("div.page");
  let drawn;
  const draw = (status) => {
    // Drawing the same again would drop a selection.
    if (drawn !== JSON.stringify(status)) fill(page, status ? contents(status) : heading("Models", "", badge("No answer", "bad")));
    drawn = JSON.stringify(status);
    setTimeout(() => page.isConnected && get("status").then(draw, () => draw(null)), POLL_MS);
  };
  draw(await get("status"));
  return page;
}

function contents({ version, ready, models }) {
  const state = ready ? badge("Server ready", "good") : badge("Server not ready", "warn");
  return [heading("Models", `systemone ${version}. The first model is the default.`, state), models.map(model)];
}

function model({ card, tasks, ready, restarts, engine }) {
  const { limits, pricing } = card;
  const onlyReranks = isReranker({ tasks });
  const fitted = card.heads.filter(({ kind }) => !(onlyReranks && kind === "classifier"));
  return h(
    "section.card.model",
    h("div.bar", h("h2", card.name), ready ? badge("Ready", "good") : badge(engine ? "Restarting" : "Loading", "warn")),
    card.description && h("p.muted", card.description),
    facts([
      ["Engine", engine?.join(" · ") ?? "–"],
      ["Restarts", count(restarts)],
      ["Tasks", tasks.join(", ")],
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
