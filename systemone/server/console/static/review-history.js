// Each question's accepted share, audited error and alarm over time.

import { get } from "./api.js";
import { badge, count, fill, h, percent, segmented, when } from "./dom.js";
import { advice, clearErrors, showError } from "./errors.js";

const SIGNALS = { answers: "the answers' shares", accepted: "the accepted share", out_of_scope: "the out-of-scope share" };
const bound = (rate) => `${Number((rate * 100).toPrecision(3))}%`;

export async function historyPanel() {
  const list = h("div");
  const periods = segmented("Period", ["Hour", "Day", "Week", "Month"], () => void queueMicrotask(panel.refresh));
  const panel = h("section.card.history", { "aria-label": "Questions over time" }, h("div.bar", h("h2", "Over time"), periods), list);
  let [latest, drawn] = [0, ""];
  const load = async () => {
    const mine = ++latest;
    const history = await get(`review/history?period=${periods.chosen.toLowerCase()}`);
    if (mine !== latest) return;
    clearErrors(panel);
    // Drawing the same again would drop a selection.
    if (drawn === (drawn = JSON.stringify(history))) return;
    const urgency = ({ audit, drift }) => 2 * (audit.alarm !== null) + (drift.length > 0);
    const certified = history.questions.filter((question) => question.max_error !== null);
    fill(list, certified.sort((a, b) => urgency(b) - urgency(a)).map((question) => questionView(question, history.axis)));
  };
  panel.refresh = () => load().catch((error) => panel.querySelector(".error") ?? showError(panel, advice(error)));
  periods.select("Day");
  await load();
  return panel;
}

function questionView({ name, file, max_error, training_accepted, audit, suspended, drift, buckets }, axis) {
  const alarmed = audit.alarm !== null;
  const accepted = { title: "Accepted", part: "accepted", whole: "answers", noun: "accepted" };
  const errors = { title: "Audited error", part: "wrong", whole: "audited", noun: "wrong" };
  const worst = Math.max(2 * max_error, ...buckets.map(({ wrong, audited }) => audited && wrong / audited));
  return h(
    "article.trend",
    { "aria-label": `${name} over time` },
    h(
      "div.bar",
      h("h3", name),
      h("span.note.clip", { title: file }, file),
      drift.length > 0 && badge("Drift", "warn"),
      alarmed ? badge("Alarm", "bad") : audit.audited ? badge("No alarm", "good") : badge("Not audited"),
    ),
    alarmed &&
      h(
        "p.alarm",
        { role: "alert" },
        `Since ${when(audit.alarm * 1000)} the audit shows an error rate above ${bound(max_error)}. `,
        suspended ? "Nothing is accepted until a new file is loaded." : "Train again, and reload.",
      ),
    drift.length > 0 && h("p.note", `Changed since training: ${drift.map((signal) => SIGNALS[signal]).join(", ")}.`),
    chart(accepted, buckets, axis, 1, [training_accepted, `${percent(training_accepted)} in training`]),
    chart(errors, buckets, axis, Math.min(1, Math.ceil(worst * 10) / 10), [max_error, `${bound(max_error)} bound`]),
    h("div.times.note", { "aria-hidden": "true" }, h("span", when(axis.since * 1000)), h("span", "now")),
    h("p.note", `This file: ${count(audit.audited)} of ${count(audit.drawn)} audits labelled, ${count(audit.wrong)} wrong.`),
  );
}

/** A column for each bucket, of `part` as a share of `whole`, with a dashed line at `level`. */
function chart({ title, part, whole, noun }, buckets, { since, count: columns, seconds }, top, [level, levelName]) {
  const byStart = new Map(buckets.map((bucket) => [bucket.start, bucket]));
  const total = (key) => buckets.reduce((sum, bucket) => sum + bucket[key], 0);
  const words = (some, all) => (all ? `${percent(some / all)} of ${count(all)}` : "none");
  const column = (_, index) => {
    const start = since + index * seconds;
    const bucket = byStart.get(start);
    if (!bucket) return h("div.slot");
    const label = `${when(start * 1000)}: ${count(bucket[part])} of ${count(bucket[whole])} ${noun}${bucket.alarm ? "; alarm" : ""}`;
    const bar = bucket[whole] > 0 && h("span", { "--share": bucket[part] / bucket[whole] / top });
    return h(bucket.alarm ? "div.slot.alarmed" : "div.slot", { title: label, role: "img", "aria-label": label }, bar);
  };
  return h(
    "figure",
    h("figcaption", h("strong", title), h("span", words(total(part), total(whole))), h("span.note.level", levelName)),
    h(
      "div.plot",
      h("div.amounts", { "aria-hidden": "true" }, h("span", bound(top)), h("span", "0")),
      h("div.slots", { "--level": level / top }, Array.from({ length: columns }, column)),
    ),
  );
}
