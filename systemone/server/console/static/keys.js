// An account's keys: make one, which is shown once, and revoke one.

import { get, post, send } from "./api.js";
import { badge, fill, h, heading, icon, table, when } from "./dom.js";
import { reporting } from "./errors.js";
import { dismiss, showSecret } from "./secrets.js";

export async function keysPage(session) {
  const list = h("section.card");
  const name = h("input", { "aria-label": "Name of the new key", placeholder: "What is it for?", maxLength: 64 });

  const revoke = (key) =>
    reporting(() => list, async () => {
      if (!(await confirmed(key, key.id === session.key))) return;
      await send("DELETE", `keys/${key.id}`);
      dismiss(key.id);
      await draw();
      name.focus();
    });
  const row = (key) => [
    [key.name || h("span.muted", "Unnamed"), key.id === session.key && badge("signed in", "accent")],
    h("code", `${key.id}_…`),
    when(key.created),
    key.revoked ? badge("Revoked") : badge("Active", "good"),
    !key.revoked && h("button.danger", { onclick: revoke(key), "aria-label": `Revoke ${key.name || key.id}` }, "Revoke"),
  ];
  const draw = async () => {
    const keys = (await get("keys")).reverse().sort((a, b) => Boolean(a.revoked) - Boolean(b.revoked));
    fill(list, table("Keys", ["Name", "Key", "Created", "Status", "Action#"], keys.map(row)));
  };
  const create = async () => {
    const { key } = await (await post("keys", { name: name.value })).json();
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

function confirmed(key, signedIn) {
  return new Promise((resolve) => {
    const close = (answer) => () => dialog.close(answer);
    const dialog = h(
      "dialog.card",
      { "aria-label": "Revoke this key?" },
      h("h2", "Revoke this key?"),
      h("p", h("strong", key.name || key.id), " stops working at once, and for good."),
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
