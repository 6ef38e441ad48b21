// An account's keys: make one, which is shown once, and revoke one.

import { get, post, send } from "./api.js";
import { badge, copyButton, fill, h, heading, icon, pin, prose, table, when } from "./dom.js";
import { Refusal, reporting } from "./errors.js";
import { sessionEvents } from "./session.js";

const FIRST_KEY = "systemone keys create --account my-team";

// New keys. Each stays above every page until it is dismissed, because it cannot be shown again.
const secrets = new Map();
const uncopied = new Set();
addEventListener("beforeunload", (event) => uncopied.size > 0 && event.preventDefault());
sessionEvents.addEventListener("leaving", () => uncopied.clear());
sessionEvents.addEventListener("changed", () => document.querySelector("dialog")?.close(""));

export async function keysPage(session) {
  const list = h("section.card");
  const name = h("input", { "aria-label": "Name of the new key", placeholder: "What is it for?", maxLength: 64 });

  const revoke = (key) =>
    reporting(() => list, async () => {
      keys = await get("keys");
      // A key whose secret this page still shows is yours, and may be the replacement.
      const spared = keys.filter(({ id }) => id === session.key || [...secrets.keys()].some((secret) => secret.startsWith(id)));
      const others = madeWith(key, keys.filter((other) => !spared.includes(other))).filter(({ revoked }) => !revoked);
      if (!(await confirmed(key, key.id === session.key, others))) return;
      await send("DELETE", `keys/${key.id}?${new URLSearchParams(spared.map(({ id }) => ["spare", id]))}`);
      dismiss(key.id);
      await draw();
      name.focus();
    });
  const row = (key) => [
    [key.name || h("span.muted", "Unnamed"), key.id === session.key && badge("signed in", "accent")],
    h("code", `${key.id}_…`),
    [when(key.created), key.made_by && h("div.note", "with ", h("code", key.made_by))],
    key.revoked ? badge("Revoked") : badge("Active", "good"),
    !key.revoked && h("button.danger", { onclick: revoke(key), "aria-label": `Revoke ${key.name || key.id}` }, "Revoke"),
  ];
  let keys;
  const draw = async () => {
    keys = (await get("keys")).reverse().sort((a, b) => Boolean(a.revoked) - Boolean(b.revoked));
    fill(list, table("Keys", ["Name", "Key", "Created", "Status", "Action#"], keys.map(row)));
  };
  /** With no reply from the server itself, only the list tells whether it made the key. */
  const explainLoss = async (error) => {
    if (error.code) throw error;
    const known = new Set(keys.map((key) => key.id));
    await draw().catch(() => {
      throw new Refusal(`${error.message} The key may have been made all the same, so look for it in the list first, and revoke it.`);
    });
    const made = keys.find((key) => !known.has(key.id));
    throw made ? new Refusal(`The key \`${made.id}\` was made, but the reply with its secret was lost. Revoke it, and create another.`) : error;
  };
  const create = async () => {
    const { key } = await post("keys", { name: name.value }).catch(explainLoss);
    showSecret(key, name.value.trim(), session.account.name);
    name.value = "";
    await draw();
  };
  const form = h(
    "form.inline",
    { onsubmit: reporting(() => form, create, name) },
    h("div.row", name, h("button.primary", icon("plus"), "Create key")),
  );

  await draw();
  return h("div.page", heading("Keys", "All of an account's keys share its credits and its rate limit.", form), list);
}

function showSecret(key, name, account) {
  const copy = copyButton(() => key);
  const panel = h(
    "section.card.fresh",
    { "aria-label": "New key", oncopy: () => uncopied.delete(key) },
    h("p", "New key ", name && [h("strong", name), " "], "for ", h("strong", account), ". Copy it now: it cannot be shown again."),
    h("div.row", h("code.secret", key), copy, h("button", { onclick: () => dismiss(key) }, "Dismiss")),
  );
  copy.addEventListener("click", () => uncopied.delete(key));
  secrets.set(key, panel);
  uncopied.add(key);
  pin(panel);
  copy.focus();
}

/** Takes a key, or its id, with which the key begins. */
function dismiss(id) {
  for (const [key, panel] of secrets) {
    if (!key.startsWith(id)) continue;
    panel.remove();
    secrets.delete(key);
    uncopied.delete(key);
  }
}

/** Those of `keys` that were made with `key`, or with those. */
function madeWith(key, keys) {
  return keys.filter(({ made_by }) => made_by === key.id).flatMap((made) => [made, ...madeWith(made, keys)]);
}

function confirmed(key, signedIn, others) {
  return new Promise((resolve) => {
    const close = (answer) => () => dialog.close(answer);
    const dialog = h(
      "dialog.card",
      { "aria-label": "Revoke this key?" },
      h("h2", "Revoke this key?"),
      h("p", h("strong", key.name || key.id), " stops working at once, and for good."),
      others.length > 0 && h("p", "So do the keys that were made with it: ", h("strong", others.map(({ id, name }) => name || id).join(", ")), "."),
      signedIn && h("p", "You signed in with it, so this also signs you out."),
      h(
        "div.row",
        h("button", { onclick: close("") }, "Cancel"),
        h("button.primary.danger", { onclick: close("yes") }, "Revoke key"),
      ),
    );
    dialog.onclose = () => {
      dialog.remove();
      resolve(Boolean(dialog.returnValue));
    };
    document.body.append(dialog);
    dialog.showModal();
  });
}

export function keysOffPage() {
  return h(
    "div.card.entrance",
    icon("key"),
    h("h1", "Keys are off"),
    h(
      "p.muted",
      "Anyone who can reach this server can use it, and no usage is recorded. " +
        "To give each team its own keys, credits and rate limit, make the first key on the server:",
    ),
    h("pre", FIRST_KEY),
    copyButton(() => FIRST_KEY, "Copy the command"),
    h("p.note", prose("If the server was started with `--data-dir`, add the same here. Keys then stay on for good.")),
  );
}
