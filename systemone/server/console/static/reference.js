// The API reference, drawn from the server's own OpenAPI document.

import { BASE_URL, get, getPublic } from "./api.js";
import { badge, codeBlock, h, heading, prose, table } from "./dom.js";
import { adapted, examplesFor } from "./examples.js";
import { pretty, toTree } from "./json.js";
import { KEY_VARIABLE, SNIPPETS } from "./snippets.js";

const FIRST_PATHS = ["/v1/systemone", "/v1/rerank"];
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

export async function referencePage({ keys_on = true, account }) {
  // Without a key a classifier's questions are withheld, and only its heads show what it is.
  const listed = ({ models }) => models.map((card, index) => ({ card: index && card.heads[0]?.file === card.name ? { ...card, questions: {} } : card }));
  const listing = account || !keys_on ? get("status").then(({ models }) => models) : getPublic("v1/models").then(listed);
  const [spec, models] = await Promise.all([getPublic("openapi.json"), listing]);
  return new Reference(spec, models, keys_on).element;
}

class Reference {
  constructor(spec, models, keysOn) {
    Object.assign(this, { spec, models, keysOn, schemas: new Schemas(spec.components.schemas) });
    const operations = Object.entries(spec.paths).flatMap(([path, methods]) =>
      Object.entries(methods).map(([method, operation]) => this.#operation(method, path, operation)),
    );
    this.element = h(
      "div.page",
      heading("API reference", spec.info.summary, h("a.button", { href: "openapi.json" }, "openapi.json")),
      this.#firstRequest(),
      h("h2", "Routes"),
      h("section.card.entries", operations),
      h("h2", "Types"),
      h("section.card.entries", [...this.schemas.entries.values()]),
    );
  }

  #firstRequest() {
    const [first] = FIRST_PATHS.flatMap((path) => this.#requests(this.spec.paths[path].post.requestBody).map(([, body]) => [path, body]));
    const key = this.keysOn
      ? "Send `Authorization: Bearer KEY`. Get a key from the server's owner or the Keys page, " +
        `then run \`export ${KEY_VARIABLE}=KEY\` for the commands here.`
      : "This server has keys off, so it needs none. Once they are on, send `Authorization: Bearer KEY`.";
    const fact = (name, value) => [h("dt", name), h("dd", value)];
    return h(
      "section.card.start",
      { "aria-label": "Your first request" },
      h("div.bar", h("h2", "Your first request")),
      h("dl", fact("Base URL", h("code", BASE_URL)), fact("Key", prose(key)), fact("Replies", prose(this.spec.info.description))),
      first && this.#curl(...first, "Copy the first request"),
    );
  }

  /** The document's examples that this server answers, by name. */
  #requests({ content }) {
    return examplesOf(content).map(([name, body]) => [name, answerable(body, this.models)]).filter(([, body]) => body);
  }

  #curl(path, body, label) {
    return codeBlock(SNIPPETS.curl({ url: BASE_URL + path, body: toTree(body), keysOn: this.keysOn }), label);
  }

  /** For a route with no body. A parameter of the path is written in capitals. */
  #bareCurl(method, path, security) {
    const url = BASE_URL + path.replace(/{(\w+)}/g, (_, name) => name.toUpperCase());
    const key = this.keysOn && security && `-H "Authorization: Bearer $${KEY_VARIABLE}"`;
    return ["curl", method !== "get" && `-X ${method.toUpperCase()}`, `'${url}'`, key].filter(Boolean).join(" ");
  }

  #operation(method, path, { summary, parameters = [], requestBody, responses, security }) {
    const title = [badge(method.toUpperCase(), method === "get" ? "good" : "accent"), h("code", path), h("span.muted", prose(summary))];
    const reply = ([status, { description, content }]) => [h("code", status), this.#content(content), prose(description)];
    const replyHeaders = new Map(Object.values(responses).flatMap(({ headers = {} }) => Object.entries(headers)));
    const given = parameters.map((each) => this.#resolved(each));
    const parametersIn = (place) => given.filter((each) => each.in === place).map((each) => [each.name, each]);
    return entry(title, () => [
      requestBody
        ? [
            [h("h3", "Body"), h("p", this.#content(requestBody.content))],
            this.#requests(requestBody).map(([name, body]) => [h("h3", `Example: ${name}`), this.#curl(path, body, "Copy")]),
            !this.#requests(requestBody).length && h("p.muted", "None of this server's models does this."),
          ]
        : codeBlock(this.#bareCurl(method, path, security), "Copy"),
      this.#parameters("In the path", parametersIn("path")),
      this.#parameters("In the query", parametersIn("query")),
      this.#parameters("Optional request headers", parametersIn("header")),
      [h("h3", "Responses"), table("Responses", ["Status", "Body", "Meaning"], Object.entries(responses).map(reply))],
      this.#parameters("Response headers", [...replyHeaders]),
      Object.entries(responses).map(([status, { content }]) =>
        examplesOf(content).map(([name, body]) => [h("h3", `Example of a ${status}: ${name}`), h("pre", { tabIndex: 0 }, pretty(toTree(body)))]),
      ),
    ]);
  }

  #parameters(title, named) {
    const row = ([name, parameter]) => {
      const { schema, description = "" } = this.#resolved(parameter);
      return [h("code", name), this.schemas.describe(schema), prose(description)];
    };
    return named.length > 0 && [h("h3", title), table(title, ["Name", "Type", "Meaning"], named.map(row))];
  }

  #resolved(node) {
    return node.$ref ? node.$ref.split("/").slice(1).reduce((parent, key) => parent[key], this.spec) : node;
  }

  #content(content = {}) {
    const describe = ([kind, { schema }]) =>
      kind === "application/json" ? this.schemas.describe(schema) : [h("code", kind), schema.description && [": ", prose(schema.description)]];
    return joined(Object.entries(content).map(describe), "; or ");
  }
}

const examplesOf = (content) =>
  Object.entries(content?.["application/json"]?.examples ?? {}).map(([name, { value }]) => [name, value]);

/** A request with the model that can answer it, and with the playground's first questions. Undefined if no model can. */
function answerable({ model, ...body }, models) {
  if (!body.questions && !body.fields && !body.documents) return body;
  const isOpenAi = Array.isArray(body.questions);
  const fits = ({ questions, images }) => questions && !images && (!isOpenAi || inOpenAiForm(questions).length);
  const example = body.questions ? examplesFor(models).find(fits) : body;
  const answered = example && adapted(example, models);
  if (!answered) return undefined;
  if (isOpenAi) body.questions = inOpenAiForm(answered.questions);
  else if (example.model) {
    delete body.questions; // a classifier's name stands for them
    Object.assign(body, body.states ? { states: body.states.map((text) => (typeof example.state === "string" ? text : example.state)) } : { state: example.state });
  } else if (body.questions) body.questions = answered.questions;
  return model || answered.model !== models[0].card.name ? { model: answered.model, ...body } : body;
}

/** It has no words for a noul's sides. */
function inOpenAiForm(questions) {
  const convert = ([name, { type, instructions = "", criteria }]) => {
    if (type === "noul") return criteria ? [] : { type: "predicate", name, instructions };
    if (type === "score") return { type, name, instructions, levels: criteria.map((label) => ({ label })) };
    return { type, name, instructions, choices: Object.entries(criteria).map(([value, text]) => ({ value, description: text ?? undefined })) };
  };
  return Object.entries(questions).flatMap(convert);
}

const joined = (parts, separator) => parts.map((part, index) => [index > 0 && separator, part]);

/** A `details` element whose body is built when it is first opened. */
function entry(summary, body) {
  const details = h("details", h("summary", summary));
  details.build = () => details.children.length > 1 || details.append(h("div", body()));
  details.addEventListener("toggle", details.build);
  details.firstChild.addEventListener("click", details.build);
  return details;
}

/** The document's types, in words and with links between them. */
class Schemas {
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
