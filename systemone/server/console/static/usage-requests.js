// An account's requests, the newest first, a page at a time.

import { get } from "./api.js";
import { badge, count, fill, h, millis, table, when } from "./dom.js";
import { advice, clearErrors, reporting, showError } from "./errors.js";

const SEARCH_DELAY_MS = 200;
const HEADINGS = ["Request", "Key", "Model", "Outcome", "Questions#", "Tokens#", "Credits#", "Latency#"];
const LEGEND =
  "Questions counts a request's questions, fields or documents. Tokens is the input of all its prompts together. " +
  "Credits is what it was charged, which depends on its questions and its size in bytes, and not on its tokens.";
const UNLISTED = "One without a valid key is in no list, and of very many refusals only some are kept.";

export async function requestList() {
  const names = new Map((await get("keys")).map((key) => [key.id, key.name]));
  const list = h("div.requests");
  const search = h("input.search", { type: "search", "aria-label": "Find a request by id", placeholder: "Find by id" });

  const load = async (earlier = [], before = "") => {
    const id = search.value;
    const page = await get(`requests?${new URLSearchParams({ id, before })}`);
    if (id !== search.value) return;
    const requests = [...earlier, ...page.requests];
    const showOlder = async () => {
      await load(requests, page.before);
      (list.querySelector("button") ?? list.firstChild).focus({ preventScroll: true });
    };
    const noun = `${id ? "matching " : ""}request${requests.length === 1 ? "" : "s"}`;
    const kept = `Requests are kept for ${count(page.history_days)} days.`;
    const older = h("button", { onclick: reporting(() => list, showOlder) }, "Show older");
    const footer = page.before
      ? [h("span.muted", `Showing the latest ${count(requests.length)} ${noun}.`), older]
      : h("span.muted", `${count(requests.length)} ${noun} in all. ${kept}`);
    const nothing = id ? `No request's id begins like that. ${kept} ${UNLISTED}` : "No requests yet.";
    const rows = requests.map((request) => row(request, names));
    fill(list, rows.length ? [table("Requests", HEADINGS, rows), h("div.bar.footer", footer)] : h("p.empty.muted", nothing));
  };

  let timer;
  search.oninput = () => {
    clearTimeout(timer);
    clearErrors(list);
    timer = setTimeout(() => load().catch((error) => showError(list, advice(error))), SEARCH_DELAY_MS);
  };
  await load();
  return h("section.card", h("div.bar", h("h2", "Requests"), search), h("p.note.legend", LEGEND), list);
}

function row({ request_id, time, key, route, model, code, questions, input_tokens, credits, latency_ms }, names) {
  const twoLines = (first, second) => [h("div", first), h("div.note", second)];
  return [
    twoLines(h("code", request_id), when(time)),
    twoLines(names.get(key) || "Unnamed", key),
    twoLines(model || "–", route.startsWith("/api/") ? "playground" : route),
    code === "OK" ? badge("OK", "good") : badge(code, "bad"),
    // A request that was refused before it was parsed has no model and no count.
    model ? count(questions) : "–",
    count(input_tokens),
    count(credits),
    millis(latency_ms),
  ];
}
