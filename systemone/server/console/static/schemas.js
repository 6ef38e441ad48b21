// The types of an OpenAPI document, in words and with links between them.

import { badge, h, prose, table } from "./dom.js";

const BOUNDS = {
  minimum: (n) => `at least ${n}`,
  exclusiveMinimum: (n) => `above ${n}`,
  maximum: (n) => `at most ${n}`,
  maxLength: (n) => `at most ${n} characters`,
  minItems: (n) => `at least ${n} items`,
  maxItems: (n) => `at most ${n} items`,
  minProperties: (n) => `at least ${n} ${n === 1 ? "key" : "keys"}`,
  maxProperties: (n) => `at most ${n} keys`,
  propertyNames: ({ pattern }) => `keys match ${pattern}`,
  pattern: (pattern) => `matches ${pattern}`,
  format: (format) => (format === "date" ? "YYYY-MM-DD" : format),
  default: (value) => `default ${JSON.stringify(value)}`,
};

export const joined = (parts, separator) => parts.map((part, index) => [index > 0 && separator, part]);

/** A `details` element whose body is built when it is first opened. */
export function entry(summary, body) {
  const details = h("details", h("summary", summary));
  details.build = () => details.children.length > 1 || details.append(h("div", body()));
  details.addEventListener("toggle", details.build);
  details.firstChild.addEventListener("click", details.build);
  return details;
}

export class Schemas {
  constructor(schemas) {
    const sorted = Object.entries(schemas).sort(([a], [b]) => a.localeCompare(b));
    this.entries = new Map(sorted.map(([name, schema]) => [name, this.#entry(name, schema)]));
  }

  /** A `nested` union is put in brackets, so that "array of [A or B]" differs from "array of A, or B". */
  describe(schema = {}, nested = false) {
    const given = Object.keys(BOUNDS).filter((key) => (schema[key] ?? null) !== null);
    const notes = schema.prefixItems ? "" : given.map((key) => BOUNDS[key](schema[key])).join(", ");
    const alternatives = this.#alternatives(schema);
    const words = [joined(alternatives, nested ? " or " : ", or "), notes && h("span.muted", ` (${notes})`)];
    return nested && (alternatives.length > 1 || notes) ? ["[", words, "]"] : words;
  }

  #alternatives(schema) {
    const { $ref, additionalProperties: values, items, prefixItems } = schema;
    const either = schema.anyOf ?? schema.oneOf;
    const constants = schema.enum ?? ("const" in schema && [schema.const]);
    if ($ref) return [this.#link($ref.split("/").pop())];
    if (either) return either.map((each) => this.describe(each));
    const literals = constants && constants.map((each) => h("code", JSON.stringify(each)));
    if (literals) return literals.length > 2 ? [["one of ", joined(literals, ", ")]] : literals;
    if (prefixItems) return [["array of exactly [", joined(prefixItems.map((each) => this.describe(each)), ", "), "]"]];
    if (items) return [["array of ", this.describe(items, true)]];
    if (values?.constructor === Object) return [["object with any keys, each ", this.describe(values, true)]];
    return [schema.type ?? "any JSON value"].flat();
  }

  #entry(name, { description = "", properties = {}, required = [] }) {
    const member = ([key, schema]) => [
      [h("code", key), required.includes(key) && badge("required")],
      [this.describe(schema), schema.description && h("p.muted", prose(schema.description))],
    ];
    const summary = [h("code", name), h("span.muted", prose(description))];
    return entry(summary, () => table(name, ["Key", "Type and meaning"], Object.entries(properties).map(member)));
  }

  #link(name) {
    const onclick = () => {
      const target = this.entries.get(name);
      target.build();
      target.open = true;
      target.scrollIntoView();
      target.firstChild.focus();
    };
    return h("button.link", { type: "button", onclick }, name);
  }
}
