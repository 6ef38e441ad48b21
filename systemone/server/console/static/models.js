// The loaded models, and whether they answer.

import { get } from "./api.js";
import { badge, count, facts, h, heading } from "./dom.js";

export async function modelsPage() {
  const { version, ready, models } = await get("status");
  const state = ready ? badge("Server ready", "good") : badge("Server not ready", "warn");
  return h("div.page", heading("Models", `systemone ${version}. The first model is the default.`, state), models.map(model));
}

function model({ card, ready, restarts, engine }) {
  const { limits, pricing } = card;
  const credits = `${count(pricing.creditsPerBlock)} credit${pricing.creditsPerBlock === 1 ? "" : "s"}`;
  return h(
    "section.card.model",
    h("div.bar", h("h2", card.name), ready ? badge("Ready", "good") : badge(engine ? "Restarting" : "Loading", "warn")),
    card.description && h("p.muted", card.description),
    facts([
      ["Engine", engine?.join(" · ") ?? "–"],
      ["Restarts", count(restarts)],
      ["Inputs", card.capabilities.inputs.join(", ")],
      ["Context", limits.contextTokens ? `${count(limits.contextTokens)} tokens` : "–"],
      ["Questions", `up to ${limits.questions}`],
      ["Options", `up to ${limits.choiceOptions}`],
      ["Images", limits.images ? `up to ${limits.images}` : "none"],
      ["Price of a question", `${credits} per ${count(pricing.bytesPerBlock)} bytes`],
    ]),
  );
}
