// Questions and fields as the form holds them, and the way to and from their JSON.

import { Refusal } from "./api.js";
import { Numeral } from "./json.js";

const TEXT = "text", NUMBER = "number", FLAG = "flag";
const NULLABLE = { null_threshold: NUMBER };
const ROUNDED = { integer: FLAG, decimals: NUMBER };
const RANGE = { min: NUMBER, max: NUMBER, step: NUMBER, scale: ["", "linear", "log"], unit: TEXT };
const SPANS = ["", "seconds", "minutes", "hours", "days", "weeks", "months", "years"];
const INTERVALS = ["", "step", "minute", "hour", "day", "week", "month", "quarter", "year"];

/** The options of each type of field. An array is a menu. */
export const FIELD_OPTIONS = new Map(
  Object.entries({
    text: NULLABLE,
    number: { unit: TEXT, ...ROUNDED, ...NULLABLE },
    date: NULLABLE,
    time: NULLABLE,
    datetime: NULLABLE,
    duration: { unit: SPANS, ...ROUNDED, ...NULLABLE },
    list: { items: ["text", "number", "date"], unit: TEXT, decimals: NUMBER },
    estimate: { ...RANGE, ...NULLABLE },
    forecast: { ...RANGE, horizon: NUMBER, interval: INTERVALS, ...NULLABLE },
  }),
);
export const TYPES = { questions: ["noul", "choice", "score"], fields: [...FIELD_OPTIONS.keys()] };

export const blankRow = () => ({ name: "", text: "" });

/** `rows` are a choice's options or a score's levels; `sides` are a noul's criteria. */
export function blankItem(name, type) {
  const sides = { true: "", false: "" };
  return { name, type, instructions: "", rows: [blankRow(), blankRow()], sides, options: {} };
}

export function toJson(kind, items) {
  const members = new Map();
  items.forEach((item, index) => {
    const name = item.name.trim();
    const refusal = (part, message) => Object.assign(new Refusal(message, kind), { index, part });
    if (!name) throw refusal("name", "Give it a name.");
    if (members.has(name)) throw refusal("name", `\`${name}\` is taken; give each a name of its own.`);
    const member = new Map([["type", item.type]]);
    if (item.instructions) member.set("instructions", item.instructions);
    if (kind === "fields") addOptions(member, item);
    else addCriteria(member, item, refusal);
    members.set(name, member);
  });
  return members;
}

function addCriteria(member, { type, rows, sides }, refusal) {
  if (type === "noul") {
    const given = Object.entries(sides).filter(([, text]) => text);
    if (given.length) member.set("criteria", new Map(given));
  } else if (type === "score") {
    member.set("criteria", rows.map((row) => row.text || row.name || null));
  } else {
    const options = new Map();
    for (const { name, text } of rows.filter((row) => row.name || row.text)) {
      if (!name) throw refusal("criteria", "Give every option a name.");
      if (options.has(name)) throw refusal("criteria", `\`${name}\` is there twice; give it once.`);
      options.set(name, text || null);
    }
    member.set("criteria", options);
  }
}

function addOptions(member, { type, options }) {
  for (const [name, kind] of Object.entries(FIELD_OPTIONS.get(type))) {
    const given = options[name];
    const value = Array.isArray(kind) && !kind.includes(given) ? kind[0] : given;
    // A bound may be a date and a step a word; the server judges what is no number.
    const numeric = kind === NUMBER && Numeral.matches(value?.trim());
    if (value) member.set(name, numeric ? new Numeral(value.trim()) : value);
  }
}

/** Refuses what the form would lose. */
export function fromJson(kind, members) {
  const unfit = (place) => new Refusal(`The form cannot show \`${place}\`. Change it, or stay with JSON.`, kind);
  if (!(members instanceof Map)) throw unfit(kind);
  return [...members].map(([name, member]) => {
    if (!(member instanceof Map) || name !== name.trim()) throw unfit(name);
    const item = blankItem(name, member.get("type"));
    if (!TYPES[kind].includes(item.type)) throw unfit(`${name}.type`);
    for (const [key, value] of member) {
      if (key !== "type" && value !== null && !take(item, key, value)) throw unfit(`${name}.${key}`);
    }
    return item;
  });
}

/** Whether the form has a place for this member. */
function take(item, key, value) {
  const isLine = (text) => text === null || (typeof text === "string" && !/[\r\n]/.test(text));
  if (key === "instructions") return isLine((item.instructions = value));
  if (FIELD_OPTIONS.has(item.type)) {
    const kinds = FIELD_OPTIONS.get(item.type);
    const kind = Object.hasOwn(kinds, key) && kinds[key];
    item.options[key] = value instanceof Numeral ? value.text : value;
    if (Array.isArray(kind)) return kind.includes(value);
    if (kind === FLAG) return typeof value === "boolean";
    return kind && (isLine(value) || (kind === NUMBER && value instanceof Numeral));
  }
  const shaped = item.type === "score" ? Array.isArray(value) : value instanceof Map;
  if (key !== "criteria" || !shaped || ![...value.values()].every(isLine)) return false;
  if (item.type === "noul") {
    for (const [side, text] of value) item.sides[side] = text ?? "";
    return Object.keys(item.sides).length === 2 && !value.has("__proto__");
  }
  const named = item.type === "choice";
  item.rows = [...value.entries()].map(([name, text]) => ({ name: named ? name : "", text: text ?? "" }));
  return !named || [...value.keys()].every((name) => name && isLine(name));
}
