// An account's balance, its use by day, and its recent requests.

import { get, send } from "./api.js";
import { badge, count, facts, fill, h, heading, icon, millis, reporting, segmented, table, when } from "./dom.js";

const DAYS = 30;
const MEASURES = { Credits: "credits", Requests: "requests", Tokens: "input_tokens" };
const compact = new Intl.NumberFormat("en-US", { notation: "compact" });
const dayName = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", timeZone: "UTC" });

export async function usagePage({ account }) {
  const [{ since, days }, recent] = await Promise.all([get(`usage?days=${DAYS}`), recentRequests()]);
  const total = (measure) => count(days.reduce((sum, day) => sum + day[measure], 0));
  const plot = h("div");
  const draw = (title) => fill(plot, chart(since, days, title));
  draw("Credits");
  const exporter = h("div", h("button", { onclick: reporting(() => exporter, download) }, icon("download"), "Export CSV"));
  return h(
    "div.page",
    heading("Usage", `The last ${DAYS} days. A day begins at midnight UTC.`, exporter),
    h(
      "section.card.totals",
      facts([
        ["Balance", account.credits === null ? "Unmetered" : count(account.credits)],
        ["Credits used", total("credits")],
        ["Requests", total("requests")],
        ["Rate limit", account.rate === null ? "None" : `${count(account.rate)} a minute`],
      ]),
    ),
    h("section.card", h("div.bar", h("h2", "By day"), segmented("Measure", Object.keys(MEASURES), draw)), plot),
    recent,
  );
}

function chart(since, days, title) {
  const amounts = new Map(days.map((day) => [day.day, day[MEASURES[title]]]));
  const top = roundUp(Math.max(2, ...amounts.values()));
  const dates = Array.from({ length: DAYS }, (_, index) => new Date(Date.parse(since) + index * 86_400_000));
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
    ticks("div.dates", [dates[0], dates[DAYS / 2], dates.at(-1)].map(dayName.format)),
  );
}

/** To a figure whose half is round too. */
function roundUp(amount) {
  const power = 10 ** Math.floor(Math.log10(amount));
  return power * [1, 2, 4, 6, 8, 10].find((digit) => digit * power >= amount);
}

async function recentRequests() {
  const list = h("div");
  const search = h("input.search", { type: "search", "aria-label": "Find a request by id", placeholder: "Find by id" });
  const row = (call) => [
    h("code.clip", { title: call.request_id }, call.request_id),
    when(call.time),
    call.model,
    call.code === "OK" ? badge("OK", "good") : badge(call.code, "bad"),
    ...[call.questions, call.input_tokens, call.credits].map(count),
    millis(call.latency_ms),
  ];
  const draw = async () => {
    const asked = search.value;
    const calls = await get(`requests?id=${encodeURIComponent(asked)}`);
    if (asked !== search.value) return;
    const headings = ["Request id", "Time", "Model", "Outcome", "Questions#", "Tokens#", "Credits#", "Latency#"];
    const nothing = h("p.empty.muted", asked ? "No request's id begins like that." : "No requests yet.");
    fill(list, calls.length ? table("Recent requests", headings, calls.map(row)) : nothing);
  };
  let pause;
  search.oninput = () => {
    clearTimeout(pause);
    pause = setTimeout(reporting(() => list, draw), 200);
  };
  await draw();
  return h("section.card", h("div.bar", h("h2", "Recent requests"), search), list);
}

async function download() {
  const href = URL.createObjectURL(await (await send("GET", `requests.csv?days=${DAYS}`)).blob());
  h("a", { href, download: "systemone-usage.csv" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
