// A request as code that runs as it is.

import { Numeral, fromTree, pretty, same, toTree, write } from "./json.js";

export const KEY_VARIABLE = "SYSTEMONE_API_KEY";

// The model reads numbers and keys as they are written. Where a language's own objects would
// rewrite them, the snippet sends the JSON as text.
const survivesJavaScript = (body) => same(toTree(fromTree(body)), body) && !write(body).includes('"__proto__"');

/** Python keeps the order of keys and every integer, but writes 0.00005 as 5e-05. */
function survivesPython(value) {
  if (value instanceof Map || Array.isArray(value)) return [...value.values()].every(survivesPython);
  if (!(value instanceof Numeral) || /^(0|-?[1-9]\d*)$/.test(value.text)) return true;
  const number = Number(value.text);
  return String(number) === value.text && Math.abs(number) >= 1e-4 && Math.abs(number) < 1e16;
}

const lines = (...all) => all.filter((line) => line !== false).join("\n") + "\n";

/** Each takes the `url`, the `body`, whether to send a key, and the key of the response to print. */
export const SNIPPETS = {
  // A quoted here-document needs no escapes, and an image would not fit in an argument.
  curl: ({ url, body, keysOn }) =>
    lines(
      `curl '${url.replaceAll("'", "%27")}' \\`,
      keysOn && `  -H "Authorization: Bearer $${KEY_VARIABLE}" \\`,
      "  -H 'Content-Type: application/json' \\",
      "  --data-binary @- <<'JSON'",
      pretty(body),
      "JSON",
    ),

  Python: ({ url, body, keysOn, result }) =>
    lines(
      keysOn && "import os\n",
      "import requests\n",
      "response = requests.post(",
      `    ${JSON.stringify(url)},`,
      keysOn && `    headers={"Authorization": f"Bearer {os.environ['${KEY_VARIABLE}']}"},`,
      survivesPython(body)
        ? `    json=${write(body, { indent: "    ", margin: "    ", python: true })},`
        : // JSON never has three double quotes in a row.
          `    # Sent as text, because json= would rewrite its numbers.\n    data=r"""${write(body, { indent: "    ", margin: "    " })}""".encode(),`,
      ")",
      "if not response.ok:",
      "    raise RuntimeError(response.text)",
      `print(response.json()["${result}"])`,
    ),

  // In a function, because a .ts file outside an ES module package cannot await at its top level.
  TypeScript: ({ url, body, keysOn, result }) => {
    const json = write(body, { indent: "  ", margin: "    " });
    return lines(
      "async function main() {",
      `  const response = await fetch(${JSON.stringify(url)}, {`,
      '    method: "POST",',
      "    headers: {",
      keysOn && `      Authorization: \`Bearer \${process.env.${KEY_VARIABLE}}\`,`,
      '      "Content-Type": "application/json",',
      "    },",
      survivesJavaScript(body)
        ? `    body: JSON.stringify(${json}),`
        : `    // Sent as text, because JSON.stringify would rewrite its numbers or reorder its keys.\n    body: \`${json.replace(/[\\`]|\$\{/g, "\\$&")}\`,`,
      "  });",
      "  const text = await response.text();",
      "  if (!response.ok) throw new Error(text);",
      body.has("fields")
        ? "  // As text, because JSON.parse would round a long number.\n  console.log(text);"
        : `  console.dir(JSON.parse(text).${result}, { depth: null });`,
      "}\n",
      "main();",
    );
  },
};
