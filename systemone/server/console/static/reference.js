// The API reference, drawn from the server's own OpenAPI document.

import { badge, h, heading, prose, table } from "./dom.js";
import { parse, pretty } from "./json.js";

const BOUNDS = {
  minimum: "≥",
  exclusiveMinimum: ">",
  maximum: "≤",
  maxLength: "length ≤",
  minItems: "items ≥",
  maxItems: "items ≤",
  minProperties: "entries ≥",
  maxProperties: "entries ≤",
  pattern: "matches",
  default: "default",
};

export async function referencePage() {
  const response = await fetch("openapi.json");
  if (!response.ok) throw new Error(`openapi.json answered ${response.status}.`);
  return new Reference(await response.json()).element;
}

class Reference {
  #types = new Map();

  constructor(spec) {
    this.spec = spec;
    for (const [name, schema] of Object.entries(spec.components.schemas)) this.#types.set(name, this.#type(name, schema));
    const operations = Object.entries(spec.paths).flatMap(([path, methods]) =>
      Object.entries(methods).map(([method, operation]) => this.#operation(method, path, operation)),
    );
    this.element = h(
      "div.page",
      heading("API reference", spec.info.summary, h("a.button", { href: "openapi.json" }, "openapi.json")),
      h("section.card.entries", operations),
      h("h2", "Types"),
      h("section.card.entries", [...this.#types.values()]),
    );
  }

  #resolved(node) {
    return node.$ref ? node.$ref.split("/").slice(1).reduce((parent, key) => parent[key], this.spec) : node;
  }

  #operation(method, path, { summary, parameters = [], requestBody, responses }) {
    const header = (parameter) => [h("code", parameter.name), this.#shape(parameter.schema), prose(parameter.description ?? "")];
    const reply = ([status, { description, content }]) => [h("code", status), this.#content(content), prose(description)];
    return h(
      "details",
      h("summary", badge(method.toUpperCase(), method === "get" ? "good" : "accent"), h("code", path), h("span.muted", prose(summary))),
      requestBody && [h("h3", "Body"), h("p", this.#content(requestBody.content)), examples("Request", requestBody.content)],
      parameters.length > 0 && table("Headers", ["Header", "Type", "Meaning"], parameters.map((each) => header(this.#resolved(each)))),
      table("Responses", ["Status", "Body", "Meaning"], Object.entries(responses).map(reply)),
      examples("Response", responses[200]?.content),
    );
  }

  #type(name, { description, properties = {}, required = [] }) {
    const member = ([key, schema]) => [
      [h("code", key), required.includes(key) && badge("required")],
      [this.#shape(schema), schema.description && h("p.muted", prose(schema.description))],
    ];
    return h(
      "details",
      h("summary", h("code", name), h("span.muted", prose(description ?? ""))),
      table(name, ["Key", "Type"], Object.entries(properties).map(member)),
    );
  }

  #content(content = {}) {
    const shapes = Object.entries(content).map(([kind, { schema }]) => (kind === "application/json" ? this.#shape(schema) : kind));
    return joined(shapes, ", or ");
  }

  #shape(schema = {}) {
    const bounds = Object.keys(BOUNDS).filter((key) => (schema[key] ?? null) !== null);
    const notes = bounds.map((key) => `${BOUNDS[key]} ${JSON.stringify(schema[key])}`).join(", ");
    return [this.#bareShape(schema), notes && h("span.muted", ` (${notes})`)];
  }

  #bareShape(schema) {
    const { $ref, additionalProperties: values, items } = schema;
    const either = schema.anyOf ?? schema.oneOf;
    const constants = schema.enum ?? ("const" in schema && [schema.const]);
    if ($ref) return this.#link($ref.split("/").pop());
    if (either) return joined(either.map((each) => this.#shape(each)), " | ");
    if (constants) return joined(constants.map((each) => h("code", JSON.stringify(each))), " | ");
    if (items) return ["array of ", this.#shape(items)];
    if (values?.constructor === Object) return ["map of ", this.#shape(values)];
    return [schema.type ?? "any"].flat().join(" | ");
  }

  #link(name) {
    const onclick = () => {
      const entry = this.#types.get(name);
      entry.open = true;
      entry.scrollIntoView({ block: "center" });
      entry.firstChild.focus();
    };
    return h("button.link", { type: "button", onclick }, name);
  }
}

const joined = (parts, separator) => parts.map((part, index) => [index > 0 && separator, part]);

function examples(title, content) {
  return Object.entries(content?.["application/json"]?.examples ?? {}).map(([name, { value }]) => [
    h("h3", `${title}: ${name}`),
    h("pre", { tabIndex: 0 }, pretty(parse(JSON.stringify(value)))),
  ]);
}
