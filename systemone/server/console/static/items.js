// Questions and fields as the form holds them, and their conversion to and from JSON.

import { newId } from "./dom.js";
import { Refusal, unfitForForm } from "./errors.js";
import { Numeral } from "./json.js";

const TEXT = "text", NUMBER = "number", FLAG = "flag";
const RECORDS = "records";
const NULLABLE = { null_threshold: NUMBER };
const ROUNDED = { integer: FLAG, decimals: NUMBER };
const RANGE = { min: NUMBER, max: NUMBER, step: NUMBER, scale: ["", "linear", "log"], unit: TEXT };
const SPANS = ["", "seconds", "minutes", "hours", "days", "weeks", "months", "years"];
const INTERVALS = ["", "step", "minute", "hour", "day", "week", "month", "quarter", "year"];

/** The options of each type of field. An array is a menu. The other types have criteria instead. */
const FIELD_OPTIONS = new Map(
  Object.entries({
    text: NULLABLE,
    number: { unit: TEXT, ...ROUNDED, ...NULLABLE },
    date: NULLABLE,
    time: NULLABLE,
    datetime: NULLABLE,
    duration: { unit: SPANS, ...ROUNDED, ...NULLABLE },
    list: { items: ["text", "number", "date", RECORDS], unit: TEXT, decimals: NUMBER },
    estimate: { ...RANGE, ...NULLABLE },
    forecast: { ...RANGE, horizon: NUMBER, interval: INTERVALS, ...NULLABLE },
  }),
);

/** What a list may hold. `items` are the fields of a record. */
export const KINDS = {
  questions: { noun: "question", types: ["noul", "choice", "score"] },
  fields: { noun: "field", types: [...FIELD_OPTIONS.keys(), "choice", "noul"] },
  items: { noun: "record field", types: ["text", "number", "date", "time", "datetime", "duration", "choice", "noul"] },
};

export const holdsRecords = ({ type, options }) => type === "list" && options.items === RECORDS;

/** Undefined for a type that has criteria. */
export const optionsOf = (item) => (holdsRecords(item) ? { items: FIELD_OPTIONS.get("list").items } : FIELD_OPTIONS.get(item.type));

export const blankRow = () => ({ name: "", text: "" });
const twice = (name) => `\`${name.trim()}\` is there twice; rename or remove one.`;
const isBlank = (row) => !row.name.trim() && !row.text.trim();

/** Each type of question has criteria of its own, so that changing the type loses nothing. */
export function blankItem(name, type) {
  const criteria = { noul: { true: "", false: "" }, choice: [blankRow(), blankRow()], score: [blankRow(), blankRow()] };
  return { id: newId(), name, type, instructions: "", criteria, options: {}, fields: [] };
}

/** Adds a blank item under a name that is free, and gives `items`. */
export function addItem(kind, items) {
  const stem = kind === "questions" ? "question" : "field";
  let number = items.length + 1;
  while (items.some((item) => item.name === `${stem}_${number}`)) number++;
  items.push(blankItem(`${stem}_${number}`, KINDS[kind].types[0]));
  return items;
}

/** A choice's options become a score's levels, and the reverse, unless those were written by hand. */
export function changeType(item, type) {
  const { choice, score } = item.criteria;
  const converted = {
    score: () => choice.filter((row) => !isBlank(row)).map(({ name, text }) => ({ name: "", text: [name, text].filter(Boolean).join(": ") })),
    choice: () => score.filter((row) => !isBlank(row)).map(({ text }) => ({ name: text.replace(/\s+/g, " "), text: "" })),
  }[type]?.();
  const rows = item.criteria[type];
  if (converted?.length && (rows.every(isBlank) || JSON.stringify(rows) === item.converted)) {
    item.criteria[type] = converted;
    item.converted = JSON.stringify(converted);
  }
  item.type = type;
}

/** A refusal names the `item` and the `part` of it, since a faulty name gives no path. */
export function toJson(place, items) {
  const members = new Map();
  for (const item of items) {
    const name = item.name.trim();
    const refusal = (part, message) => new Refusal(message, { place, item, part });
    if (!name) throw refusal("name", "Give it a name.");
    if (members.has(name)) throw refusal("name", `\`${name}\` is taken; choose another name.`);
    const member = new Map([["type", item.type]]);
    if (item.instructions) member.set("instructions", item.instructions);
    if (optionsOf(item)) addOptions(member, item);
    else addCriteria(member, item, refusal);
    if (holdsRecords(item)) member.set("items", toJson(place, item.fields));
    members.set(name, member);
  }
  return members;
}

function addCriteria(member, { type, criteria }, refusal) {
  if (type === "noul") {
    const given = Object.entries(criteria.noul).filter(([, text]) => text);
    if (given.length) member.set("criteria", new Map(given));
  } else if (type === "score") {
    member.set("criteria", criteria.score.map((row) => row.text));
  } else {
    const options = new Map();
    for (const [index, row] of criteria.choice.entries()) {
      if (isBlank(row)) continue;
      const name = row.name.trim();
      if (!name) throw refusal(`criteria[${index}]`, "Give this option a name.");
      if (options.has(name)) throw refusal(`criteria[${index}]`, twice(name));
      options.set(name, row.text || null);
    }
    member.set("criteria", options);
  }
}

function addOptions(member, item) {
  for (const [name, kind] of Object.entries(optionsOf(item))) {
    const given = item.options[name];
    const value = Array.isArray(kind) && !kind.includes(given) ? kind[0] : given;
    // A bound may be a date and a step a word; the server judges what is no number.
    if (value) member.set(name, (kind === NUMBER && Numeral.typed(value)) || value);
  }
}

/** Refuses an unfinished request. The server would charge for some of these, and words the rest in terms of JSON. */
export function checkComplete(place, members) {
  const refusal = (path, message) => new Refusal(message, { place: place + path });
  if (!(members instanceof Map)) return;
  if (!members.size) throw refusal("", `Add at least one ${place === "questions" ? "question" : "field"}.`);
  for (const [name, member] of members) {
    if (!(member instanceof Map)) continue;
    const [type, criteria] = [member.get("type"), member.get("criteria")];
    checkComplete(`${place}.${name}.items`, member.get("items"));
    if (type === "choice" && criteria?.size === 0) throw refusal(`.${name}.criteria[0]`, "Name at least one option.");
    const repeat = type === "choice" && criteria instanceof Map && firstLookalike([...criteria.keys()]);
    if (repeat) throw refusal(`.${name}.criteria.${repeat}`, twice(repeat));
    if (type !== "score" || !Array.isArray(criteria)) continue;
    const blank = criteria.findIndex((level) => level?.trim?.() === "");
    if (blank >= 0) throw refusal(`.${name}.criteria[${blank}]`, `Say what level ${blank} means, or remove it.`);
    if (criteria.length < 2) throw refusal(`.${name}.criteria`, "Add a level: a score needs at least two.");
  }
}

/** A name that differs from an earlier one only in what cannot be seen: spaces, or how an accent is encoded. */
function firstLookalike(names) {
  const seen = new Set();
  return names.find((name) => seen.size === seen.add(name.normalize().replace(/\s+/g, " ").trim()).size);
}

/** Refuses what the form would lose. JSON holds only an item's present type, so the rest comes from `earlier` items. */
export function fromJson(kind, members, earlier = [], place = kind) {
  const unfit = (path) => unfitForForm(place + path);
  if (!(members instanceof Map)) throw unfit("");
  return [...members].map(([name, member], index) => {
    if (!(member instanceof Map) || name !== name.trim() || !isLine(name)) throw unfit(`.${name}`);
    const item = blankItem(name, member.get("type"));
    if (!KINDS[kind].types.includes(item.type)) throw unfit(`.${name}.type`);
    const renamed = earlier[index] && !members.has(earlier[index].name.trim()) && earlier[index];
    const before = earlier.find((other) => other.name.trim() === name) ?? renamed;
    if (before) inherit(item, before);
    for (const [key, value] of member) {
      if (item.type === "list" && key === "items" && value instanceof Map) {
        [item.options.items, item.fields] = [RECORDS, fromJson("items", value, item.fields, `${place}.${name}.items`)];
      } else if (key !== "type" && value !== null && !take(item, key, value)) throw unfit(`.${name}.${key}`);
    }
    const stray = holdsRecords(item) && ["unit", "decimals"].find((key) => member.get(key));
    if (stray) throw unfit(`.${name}.${stray}`);
    return item;
  });
}

function inherit(item, { id, criteria, options, fields, converted }) {
  const own = FIELD_OPTIONS.get(item.type) ?? {};
  for (const type of KINDS.questions.types) if (type !== item.type) item.criteria[type] = criteria[type];
  item.options = Object.fromEntries(Object.entries(options).filter(([name]) => !(name in own)));
  Object.assign(item, { id, fields, converted });
}

// A text area turns a carriage return into a line feed, and an input drops both.
export const isText = (text) => text === null || (typeof text === "string" && !text.includes("\r"));
const isLine = (text) => isText(text) && !text?.includes("\n");

/** Whether the form has a control for this member. */
function take(item, key, value) {
  if (key === "instructions") return isText((item.instructions = value));
  if (FIELD_OPTIONS.has(item.type)) {
    const kinds = FIELD_OPTIONS.get(item.type);
    const kind = Object.hasOwn(kinds, key) && kinds[key];
    item.options[key] = value instanceof Numeral ? value.text : value;
    if (Array.isArray(kind)) return kind.includes(value);
    if (kind === FLAG) return typeof value === "boolean";
    return kind && (isLine(value) || (kind === NUMBER && value instanceof Numeral));
  }
  const shaped = item.type === "score" ? Array.isArray(value) : value instanceof Map;
  if (key !== "criteria" || !shaped || ![...value.values()].every(isText)) return false;
  if (item.type === "noul") {
    for (const [side, text] of value) item.criteria.noul[side] = text ?? "";
    return [...value.keys()].every((side) => side === "true" || side === "false");
  }
  const named = item.type === "choice";
  item.criteria[item.type] = [...value.entries()].map(([name, text]) => ({ name: named ? name : "", text: text ?? "" }));
  return !named || [...value.keys()].every((name) => name && name === name.trim() && isLine(name));
}
