// An account's balance, its use by day, and its recent requests.

import { get, send } from "./api.js";
import { count, facts, fill, h, heading, icon, segmented } from "./dom.js";
import { reporting } from "./errors.js";
import { requestList } from "./usage-requests.js";

const DAYS = 30;
const MEASURES = { Credits: "credits", Requests: "requests", Tokens: "input_tokens" };
const compact = new Intl.NumberFormat("en-US", { notation: "compact" });
const dayName = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", timeZone: "UTC" });

export async function usagePage({ account }) {
  const [{ since, days }, recent] = await Promise.all([get(`usage?days=${DAYS}`), requestList()]);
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
        ["Requests answered", total("requests")],
        ["Rate limit", account.rate === null ? "None" : `${count(account.rate)} a minute`],
      ]),
      h("p.note", "The totals and the chart count answered requests. Refused and failed ones cost nothing, and are only in the list below."),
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

async function download() {
  const href = URL.createObjectURL(await (await send("GET", `requests.csv?days=${DAYS}`)).blob());
  h("a", { href, download: "systemone-usage.csv" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
