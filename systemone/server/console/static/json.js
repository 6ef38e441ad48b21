// JSON as it was written. The model sees the order of keys and the 0 of 1.10, and JSON.parse
// keeps neither. So here an object is a Map, and a number keeps its text.

// A string, a punctuation mark, a bare word, a quote that is never closed, or the end.
const TOKEN = /"[^"\\\n]*(?:\\.[^"\\\n]*)*"|[[\]{},:]|[^\s[\]{},:"]+|"|$/g;
const LITERALS = new Map([["true", true], ["false", false], ["null", null]]);
const PYTHON = new Map([[true, "True"], [false, "False"], [null, "None"]]);
const MAX_DEPTH = 64;

export class Numeral {
  constructor(text) {
    this.text = text;
  }

  static matches(text) {
    return /^-?(0|[1-9]\d*)(\.\d+)?(e[+-]?\d+)?$/i.test(text);
  }

  /** A number as a person types it, such as .8, +5, 5. or 007. Null for anything else. */
  static typed(text) {
    const [, sign, whole, fraction, exponent = ""] = text.trim().match(/^([+\-−]?)(?=\.?\d)0*(\d*)\.?(\d*)(e[+-]?\d+)?$/i) ?? [];
    return sign === undefined ? null : new Numeral((/[-−]/.test(sign) ? "-" : "") + (whole || "0") + (fraction && `.${fraction}`) + exponent);
  }

  toString() {
    return this.text;
  }
}

/**
 * Browsers word their own syntax errors for programmers, and not all give a position. An error
 * from here says what to do, and has the `range` of the text at fault. `ranges` receives the range
 * of each key and array item, under its path, such as `.team.criteria[1]`.
 */
export function parse(text, ranges = new Map()) {
  const tokens = text.matchAll(TOKEN);
  let next = tokens.next().value;
  const rangeOf = (token) => [token.index, token.index + token[0].length];
  const fail = (advice, token = next) => {
    const lines = text.slice(0, token.index).split("\n");
    const message = `Line ${lines.length}, column ${lines.at(-1).length + 1}: ${advice}.`;
    throw Object.assign(new SyntaxError(message), { range: rangeOf(token) });
  };
  const take = () => {
    const taken = next;
    next = tokens.next().value;
    return taken;
  };
  const string = (otherwise) => {
    if (next[0] === '"') fail("close this text with a double quote, and write a line break in it as `\\n`");
    if (!next[0].startsWith('"')) fail(otherwise);
    const token = take();
    try {
      return JSON.parse(token[0]);
    } catch {
      fail("in this text, write a backslash as `\\\\` and a tab as `\\t`", token);
    }
  };
  const each = (close, read) => {
    take();
    while (next[0] !== close) {
      if (!next[0]) fail(`add the closing \`${close}\``);
      read();
      if (next[0] === close || !next[0]) continue;
      if (next[0] !== ",") fail(`add a comma or the closing \`${close}\` before this`);
      const comma = take();
      if (next[0] === close) fail("remove this comma, since nothing follows it", comma);
    }
    take();
  };
  const value = (path, depth) => {
    if (depth > MAX_DEPTH) fail("this is nested too deeply; flatten it");
    if (next[0] === "[") {
      const items = [];
      each("]", () => {
        ranges.set(`${path}[${items.length}]`, rangeOf(next));
        items.push(value(`${path}[${items.length}]`, depth + 1));
      });
      return items;
    }
    if (next[0] === "{") {
      const members = new Map();
      each("}", () => {
        const token = next;
        const key = string("put this key in straight double quotes");
        if (members.has(key)) fail(`\`${key}\` is there twice; rename or remove one`, token);
        if (next[0] !== ":") fail("add a colon after the key");
        take();
        ranges.set(`${path}.${key}`, rangeOf(token));
        members.set(key, value(`${path}.${key}`, depth + 1));
      });
      return members;
    }
    if (LITERALS.has(next[0])) return LITERALS.get(take()[0]);
    if (Numeral.matches(next[0])) return new Numeral(take()[0]);
    if (Numeral.typed(next[0])) fail(`write this number as \`${Numeral.typed(next[0])}\`, or put it in double quotes`);
    if (/^[\]},:]?$/.test(next[0])) fail("add a value here");
    return string("put text in straight double quotes, or write a number, `true`, `false` or `null`");
  };
  const tree = value("", 0);
  if (next[0]) fail("remove this, since the JSON has ended before it");
  return tree;
}

/** With no `indent`, the text is compact. */
export function write(value, { indent = "", python = false, margin = "" } = {}) {
  if (value instanceof Numeral) return value.text;
  const isObject = value instanceof Map;
  if (!isObject && !Array.isArray(value)) return (python && PYTHON.get(value)) || JSON.stringify(value);
  const inner = { indent, python, margin: margin + indent };
  const items = isObject
    ? [...value].map(([key, member]) => JSON.stringify(key) + (indent ? ": " : ":") + write(member, inner))
    : value.map((item) => write(item, inner));
  const [open, close] = isObject ? "{}" : "[]";
  const line = items.join(indent ? ", " : ",");
  if (!indent || (line.length + margin.length < 56 && !line.includes("\n"))) return open + line + close;
  return `${open}\n${items.map((item) => inner.margin + item).join(",\n")}\n${margin}${close}`;
}

export const pretty = (value) => write(value, { indent: "  " });
export const toTree = (object) => parse(JSON.stringify(object));

/** As objects and numbers, except that a number with too many digits for a double stays a Numeral. */
export function fromTree(value) {
  if (value instanceof Map) return Object.fromEntries([...value].map(([key, member]) => [key, fromTree(member)]));
  if (Array.isArray(value)) return value.map(fromTree);
  if (!(value instanceof Numeral)) return value;
  const number = Number(value.text);
  const isRounded = /^-?[1-9][\d.]*$/.test(value.text) && String(number) !== value.text.replace(/\.0*$|(\.\d*[1-9])0+$/, "$1");
  return isRounded ? value : number;
}

/** Whether `write` would give the same text, found without copying megabytes of images. */
export function same(a, b) {
  if (a instanceof Map && b instanceof Map) return same([...a], [...b]);
  if (Array.isArray(a) && Array.isArray(b)) return a.length === b.length && a.every((item, index) => same(item, b[index]));
  return a instanceof Numeral && b instanceof Numeral ? a.text === b.text : a === b;
}
