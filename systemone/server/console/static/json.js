// JSON as it was written. The model sees the order of keys and the 0 of 1.10, and JSON.parse
// keeps neither. So here an object is a Map, and a number keeps its text.

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[[\]{}]|[^\s,:[\]{}"]+/g;
const PYTHON = new Map([[true, "True"], [false, "False"], [null, "None"]]);

export class Numeral {
  constructor(text) {
    this.text = text;
  }

  static matches(text) {
    return /^-?(0|[1-9]\d*)(\.\d+)?(e[+-]?\d+)?$/i.test(text);
  }
}

export function parse(text) {
  JSON.parse(text); // for its messages; what follows can then trust the syntax
  const tokens = text.match(TOKEN).reverse();
  const closes = (bracket) => tokens.at(-1) === bracket && tokens.pop();
  const value = () => {
    const token = tokens.pop();
    if (token === "[") {
      const items = [];
      while (!closes("]")) items.push(value());
      return items;
    }
    if (token === "{") {
      const members = new Map();
      while (!closes("}")) {
        const key = value();
        if (members.has(key)) throw new SyntaxError(`\`${key}\` is a duplicate key; give it once`);
        members.set(key, value());
      }
      return members;
    }
    return Numeral.matches(token) ? new Numeral(token) : JSON.parse(token);
  };
  return value();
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
