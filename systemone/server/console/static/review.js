// The review page: answers to label, beside each question's history.

import { get } from "./api.js";
import { badge, count, fill, h, heading, percent, poll, prose, segmented, when, whenChanged } from "./dom.js";
import { advice, clearErrors } from "./errors.js";
import { labellingCard } from "./labelling.js";

const POLL_MS = 5000;
const LEAD = "Give each answer its right label. `systemone feedback export` writes the labels as a table to train on.";
const NOT_RECORDING = "This server records no decisions. Its owner can turn the setting `feedback.record` on.";
const NOTHING_CERTIFIED =
  "No loaded question has a certified threshold. Make one with `systemone train` or `systemone calibrate`, with `--max-error`.";
const NO_STATES =
  "This server stores no states, so you cannot read them here. Its owner can turn the setting `feedback.store_states` on.";
const NOT_A_REVIEWER =
  "The audit sample and the charts are for reviewers. The server's owner makes an account one with `systemone accounts set NAME --reviewer`.";
const SIGNALS = { answers: "the answers' shares", accepted: "the accepted share", out_of_scope: "the out-of-scope share" };

const bound = (rate) => `${Number((rate * 100).toPrecision(3))}%`;
const explanation = (text) => h("div.card.empty", h("p.muted", prose(text)));

export async function reviewPage() {
  const { recording, stores_states, reviewer, questions } = await get("review");
  const title = heading("Review", prose(LEAD));
  if (!recording || !questions.length) return h("div.page", title, explanation(recording ? NOTHING_CERTIFIED : NOT_RECORDING));

  const history = reviewer ? await historyPanel() : null;
  const labelling = await labellingCard(reviewer, questions, () => history?.refresh());
  const page = h(
    "div.review",
    title,
    !stores_states && h("p.notice", prose(NO_STATES)),
    labelling,
    history ?? explanation(NOT_A_REVIEWER),
  );
  poll(page, POLL_MS, () => [labelling, history].forEach((part) => part?.refresh()));
  return page;
}

/** Each question's accepted share, audited error and alarm over time. */
async function historyPanel() {
  const list = h("div");
  const periods = segmented("Period", ["Hour", "Day", "Week", "Month"], () => void queueMicrotask(panel.refresh));
  const panel = h("section.card.history", { "aria-label": "Questions over time" }, h("div.bar.wraps", h("h2", "Over time"), periods), list);
  const draw = whenChanged(({ questions, axis }) => {
    const urgency = ({ audit, drift }) => 2 * (audit.alarm !== null) + (drift.length > 0);
    const certified = questions.filter((question) => question.max_error !== null).sort((a, b) => urgency(b) - urgency(a));
    fill(list, certified.length ? certified.map((question) => questionView(question, axis)) : h("p.empty.muted", h("span", prose(NOTHING_CERTIFIED))));
  });
  let latest = 0;
  const load = async () => {
    const mine = ++latest;
    const history = await get(`review/history?period=${periods.chosen.toLowerCase()}`);
    if (mine !== latest) return;
    clearErrors(panel);
    draw(history);
  };
  panel.refresh = () => load().catch((error) => panel.querySelector(".error") ?? panel.append(h("p.error", { role: "alert" }, prose(advice(error)))));
  periods.select("Day");
  await load();
  return panel;
}

function questionView({ name, file, max_error, training_accepted, audit, suspended, drift, buckets }, axis) {
  const alarmed = audit.alarm !== null;
  const accepted = { title: "Accepted", part: "accepted", whole: "answers", noun: "accepted" };
  const errors = { title: "Audited error", part: "wrong", whole: "audited", noun: "wrong" };
  const lastLoad = buckets.findLast(({ files }) => files.length > 0);
  // It is 1 where only options' figures are certified.
  const level = max_error < 1 ? [max_error, `${bound(max_error)} bound`] : [0, ""];
  const worst = Math.max(2 * level[0] || 0.1, ...buckets.map(({ wrong, audited }) => audited && wrong / audited));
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
        `Since ${when(audit.alarm * 1000)} the audit shows `,
        ...(audit.broken ? ["that the ", prose(audit.broken), " does not hold. "] : [`an error rate above ${bound(max_error)}. `]),
        suspended ? "Nothing is accepted until a new file is loaded." : "Train again, and reload.",
        " If a slip raised the alarm, correct it under Labelled.",
      ),
    drift.length > 0 && h("p.note", `Changed since training: ${drift.map((signal) => SIGNALS[signal]).join(", ")}.`),
    chart(accepted, buckets, axis, 1, [training_accepted, `${percent(training_accepted)} in training`]),
    chart(errors, buckets, axis, Math.min(1, Math.ceil(worst * 10) / 10), level),
    h("div.times.note", { "aria-hidden": "true" }, h("span", when(axis.since * 1000)), h("span", "now")),
    lastLoad && h("p.note.loads", `File loaded. The latest is ${lastLoad.files.at(-1)}, from about ${when(lastLoad.start * 1000)}.`),
    h("p.note", `This file: ${count(audit.audited)} of ${count(audit.drawn)} audits labelled, ${count(audit.wrong)} wrong.`),
    audit.options.map((it) =>
      h("p.note", `Certified ${it.figure} of ${bound(it.minimum)} for ${it.option}: ${count(it.wrong)} wrong in ${count(it.audited)} audits.`),
    ),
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
    const events = [bucket.alarm && "alarm", ...bucket.files.map((file) => `${file} was loaded`)].filter(Boolean);
    const label = [`${when(start * 1000)}: ${count(bucket[part])} of ${count(bucket[whole])} ${noun}`, ...events].join("; ");
    const bar = bucket[whole] > 0 && h("span", { "--share": bucket[part] / bucket[whole] / top });
    return h(`div.slot${bucket.alarm ? ".alarmed" : ""}${bucket.files.length ? ".loaded" : ""}`, { title: label, role: "img", "aria-label": label }, bar);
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
