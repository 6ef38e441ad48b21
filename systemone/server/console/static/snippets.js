// The request as code that runs as it is.

import { pretty, write } from "./json.js";

const KEY = "SYSTEMONE_API_KEY";

/** Whether a language's own objects would keep the request's order of keys and its numbers. */
function survives(body) {
  const text = write(body);
  return JSON.stringify(JSON.parse(text)) === text && !text.includes('"__proto__"');
}

const lines = (...all) => all.filter((line) => line !== false).join("\n") + "\n";

export const SNIPPETS = {
  // A quoted here-document needs no escapes, and an image would not fit in an argument.
  curl: (url, body, keysOn) =>
    lines(
      `curl '${url.replaceAll("'", "%27")}' \\`,
      keysOn && `  -H "Authorization: Bearer $${KEY}" \\`,
      "  -H 'Content-Type: application/json' \\",
      "  --data-binary @- <<'JSON'",
      pretty(body),
      "JSON",
    ),

  Python: (url, body, keysOn) =>
    lines(
      keysOn && "import os\n",
      "import requests\n",
      "response = requests.post(",
      `    ${JSON.stringify(url)},`,
      keysOn && `    headers={"Authorization": f"Bearer {os.environ['${KEY}']}"},`,
      survives(body)
        ? `    json=${write(body, { indent: "    ", margin: "    ", python: true })},`
        : `    data=${JSON.stringify(write(body))}.encode(),`,
      ")",
      "if not response.ok:",
      '    raise RuntimeError(response.json()["error"]["message"])',
      'print(response.json()["answers"])',
    ),

  TypeScript: (url, body, keysOn) =>
    lines(
      `const response = await fetch(${JSON.stringify(url)}, {`,
      '  method: "POST",',
      "  headers: {",
      keysOn && `    Authorization: \`Bearer \${process.env.${KEY}}\`,`,
      '    "Content-Type": "application/json",',
      "  },",
      survives(body)
        ? `  body: JSON.stringify(${write(body, { indent: "  ", margin: "  " })}),`
        : `  body: ${JSON.stringify(write(body))},`,
      "});",
      "const { answers, error } = await response.json();",
      "if (error) throw new Error(error.message);",
      "console.log(answers);",
    ),
};

/** For the screen only: what is copied has its images whole. */
export const abridged = (code) => code.replace(/(;base64,[\w+/]{16})[\w+/=]{32,}/g, "$1…");
