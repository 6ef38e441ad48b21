// The review page: answers to label, beside each question's history.

import { get } from "./api.js";
import { h, heading, prose } from "./dom.js";
import { historyPanel } from "./review-history.js";
import { labellingCard } from "./review-labelling.js";

const POLL_MS = 5000;
const LEAD = "Give each answer its right label. `systemone feedback export` writes the labels as a table to train on.";
const NOT_RECORDING = "This server records no decisions. Its owner can turn the setting `feedback.record` on.";
const NOTHING_CERTIFIED =
  "No loaded question has a certified threshold. Make one with `systemone train` or `systemone calibrate`, with `--max-error`.";
const NO_STATES =
  "This server stores no states, so you cannot read them here. Its owner can turn the setting `feedback.store_states` on.";
const NOT_A_REVIEWER =
  "The audit sample and the charts are for reviewers. The server's owner makes an account one with `systemone accounts set NAME --reviewer`.";

const explanation = (text) => h("div.card.empty", h("p.muted", prose(text)));

export async function reviewPage() {
  const { recording, stores_states, reviewer, questions } = await get("review");
  const title = heading("Review", prose(LEAD));
  if (!recording || !questions.length) return h("div.page", title, explanation(recording ? NOTHING_CERTIFIED : NOT_RECORDING));

  const history = reviewer ? await historyPanel() : null;
  const labelling = await labellingCard(reviewer, questions, () => history.refresh());
  const page = h(
    "div.review",
    title,
    !stores_states && h("p.notice", prose(NO_STATES)),
    labelling,
    history ?? explanation(NOT_A_REVIEWER),
  );
  const left = new AbortController();
  addEventListener("keydown", (event) => page.isConnected && labelling.onKey(event), { signal: left.signal });
  const timer = setInterval(() => {
    if (!page.isConnected) {
      clearInterval(timer);
      left.abort();
    } else if (!document.hidden) {
      labelling.refresh();
      history?.refresh();
    }
  }, POLL_MS);
  return page;
}
