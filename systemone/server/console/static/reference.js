// The API reference, drawn from the server's own OpenAPI document.

import { BASE_URL } from "./api.js";
import { badge, codeBlock, h, heading, prose, table } from "./dom.js";
import { pretty, toTree } from "./json.js";
import { Schemas, entry, joined } from "./schemas.js";
import { KEY_VARIABLE, SNIPPETS } from "./snippets.js";

const FIRST_PATH = "/v1/systemone";

export async function referencePage({ keys_on = true }) {
  const response = await fetch("openapi.json");
  if (!response.ok) throw new Error(`The server answered ${response.status} for openapi.json.`);
  return new Reference(await response.json(), keys_on).element;
}

class Reference {
  constructor(spec, keysOn) {
    Object.assign(this, { spec, keysOn, schemas: new Schemas(spec.components.schemas) });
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
    const [[, body]] = examplesOf(this.spec.paths[FIRST_PATH].post.requestBody.content);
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
      this.#curl(FIRST_PATH, body, "Copy the first request"),
    );
  }

  #curl(path, body, label) {
    return codeBlock(SNIPPETS.curl({ url: BASE_URL + path, body, keysOn: this.keysOn }), label);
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
            examplesOf(requestBody.content).map(([name, body]) => [h("h3", `Example: ${name}`), this.#curl(path, body, "Copy")]),
          ]
        : codeBlock(this.#bareCurl(method, path, security), "Copy"),
      this.#parameters("In the path", parametersIn("path")),
      this.#parameters("In the query", parametersIn("query")),
      this.#parameters("Optional request headers", parametersIn("header")),
      [h("h3", "Responses"), table("Responses", ["Status", "Body", "Meaning"], Object.entries(responses).map(reply))],
      this.#parameters("Response headers", [...replyHeaders]),
      Object.entries(responses).map(([status, { content }]) =>
        examplesOf(content).map(([name, body]) => [h("h3", `Example of a ${status}: ${name}`), h("pre", { tabIndex: 0 }, pretty(body))]),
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
  Object.entries(content?.["application/json"]?.examples ?? {}).map(([name, { value }]) => [name, toTree(value)]);
