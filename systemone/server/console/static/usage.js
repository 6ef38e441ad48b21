// An account's balance, its use by day, and its recent requests.

import { get, send } from "./api.js";
import { badge, count, facts, fill, h, heading, icon, millis, poll, segmented, table, when, whenChanged } from "./dom.js";
import { advice, clearErrors, reporting, showError } from "./errors.js";
import { loadSession } from "./session.js";

const POLL_MS = 5000;
const SEARCH_DELAY_MS = 200;
const MEASURES = { Credits: "credits", Requests: "requests", Tokens: "input_tokens" };
const HEADINGS = ["Request", "Key", "Model", "Outcome", "Questions#", "Tokens#", "Credits#", "Latency#"];
const LEGEND =
  "Questions counts a request's questions, fields or documents. Tokens is the input of all its prompts together. " +
  "Credits is what it was charged, which depends on its questions and its size in bytes, and not on its tokens.";
const UNLISTED = "Feedback that was saved is in no list, nor is a request without a valid key. Of very many refusals only some are kept.";
const compact = new Intl.NumberFormat("en-US", { notation: "compact" });
const dayName = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", timeZone: "UTC" });

export async function usagePage() {
  const [totals, plot, requests] = [h("div"), h("div"), requestList()];
  const measure = segmented("Measure", Object.keys(MEASURES), (title) => void fill(plot, chart(usage, title)));
  let usage;
  const draw = whenChanged(({ account, ...latest }) => {
    usage = latest;
    fill(totals, account && totalsOf(account, usage));
    fill(plot, chart(usage, measure.chosen));
  });
  const load = async () => {
    const [{ account }, latest] = await Promise.all([loadSession(), get("usage"), requests.refresh()]);
    draw({ account, ...latest });
  };
  await load();
  const card = h(
    "section.card.totals",
    totals,
    h("p.note", "The totals and the chart count answered requests. Refused and failed ones cost nothing, and are only in the list below."),
  );
  const page = h(
    "div.page",
    heading("Usage", `The totals and the chart cover the last ${usage.period} days. A day begins at midnight UTC.`),
    card,
    h("section.card", h("div.bar", h("h2", "By day"), measure), plot),
    requests,
  );
  const sayStale = (error) => card.querySelector(".error") ?? card.append(h("p.error", `These figures may be out of date. ${advice(error)}`));
  poll(page, POLL_MS, () => load().then(() => clearErrors(card), sayStale));
  return page;
}

function totalsOf(account, { days }) {
  const total = (measure) => count(days.reduce((sum, day) => sum + day[measure], 0));
  return facts([
    ["Balance", account.credits === null ? "Unmetered" : count(account.credits)],
    ["Credits used", total("credits")],
    ["Requests answered", total("requests")],
    ["Rate limit", account.rate === null ? "None" : `${count(account.rate)} a minute`],
  ]);
}

function chart({ since, period, days }, title) {
  const amounts = new Map(days.map((day) => [day.day, day[MEASURES[title]]]));
  const top = roundUp(Math.max(2, ...amounts.values()));
  const dates = Array.from({ length: period }, (_, index) => new Date(Date.parse(since) + index * 86_400_000));
  const column = (date) => {
    const amount = amounts.get(date.toISOString().slice(0, 10)) ?? 0;
    const label = `${dayName.format(date)}: ${count(amount)} ${title.toLowerCase()}`;
    const properties = { role: "img", "aria-label": label, tabIndex: amount ? 0 : -1 };
    return h("div.column", properties, amount > 0 && h("span", { "--share": amount / top }));
  };
  const ticks = (classes, labels) => h(classes, { "aria-hidden": "true" }, labels.map((label) => h("span", label)));
  return h(
    "div.chart",
    ticks("div.amounts", [top, top / 2, 0].map(compact.format)),
    h("div.columns", dates.map(column)),
    ticks("div.dates", [dates[0], dates[period / 2], dates.at(-1)].map(dayName.format)),
  );
}

/** To a figure whose half is round too. */
function roundUp(amount) {
  const power = 10 ** Math.floor(Math.log10(amount));
  return power * [1, 2, 4, 6, 8, 10].find((digit) => digit * power >= amount);
}

/** The newest first, a page at a time. `refresh` leaves older pages alone. */
function requestList() {
  const list = h("div.requests");
  const search = h("input.search", { type: "search", "aria-label": "Find a request by id", placeholder: "Find by id" });
  let showsOlder = false;

  const draw = whenChanged(({ id, keys, requests, before, history_days }) => {
    const names = new Map(keys.map((key) => [key.id, key.name]));
    const showOlder = async () => {
      showsOlder = true;
      await load(requests, before);
      (list.querySelector("button") ?? list.firstChild).focus({ preventScroll: true });
    };
    const noun = `${id ? "matching " : ""}request${requests.length === 1 ? "" : "s"}`;
    const kept = `Requests are kept for ${count(history_days)} days.`;
    const older = h("button", { onclick: reporting(() => list, showOlder) }, "Show older");
    const footer = before
      ? [h("span.muted", `Showing the latest ${count(requests.length)} ${noun}.`), older]
      : h("span.muted", `${count(requests.length)} ${noun} in all. ${kept}`);
    const nothing = id ? `No request's id begins like that. ${kept} ${UNLISTED}` : "No requests yet.";
    const rows = requests.map((request) => row(request, names));
    fill(list, rows.length ? [table("Requests", HEADINGS, rows), h("div.bar.footer", footer)] : h("p.empty.muted", nothing));
  });
  const load = async (earlier = [], before = "") => {
    const id = search.value;
    const [keys, page] = await Promise.all([get("keys"), get(`requests?${new URLSearchParams({ id, before })}`)]);
    if (id === search.value && (before || !showsOlder)) draw({ ...page, id, keys, requests: [...earlier, ...page.requests] });
  };

  let timer;
  search.oninput = () => {
    clearTimeout(timer);
    clearErrors(list);
    showsOlder = false;
    timer = setTimeout(() => load().catch((error) => showError(list, advice(error))), SEARCH_DELAY_MS);
  };
  const exporter = h("button", { onclick: reporting(() => list, download) }, icon("download"), "Export CSV");
  const card = h("section.card", h("div.bar.wraps", h("h2", "Requests"), search, exporter), h("p.note.legend", LEGEND), list);
  card.refresh = () => showsOlder || load();
  return card;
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

async function download() {
  const href = URL.createObjectURL(new Blob([(await send("GET", "requests.csv")).text], { type: "text/csv" }));
  h("a", { href, download: "systemone-usage.csv" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
