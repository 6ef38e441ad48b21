// Who is signed in: shown in the header, and kept in step with the browser's other tabs.

import { events, expectAccount, get, post, send } from "./api.js";
import { credits, fill, h, iconButton, pin } from "./dom.js";
import { reporting } from "./errors.js";

/** Fires "changed" when the page no longer fits the account, and "signed-out" after Sign out in this tab. */
export const sessionEvents = new EventTarget();
export const identity = h("div.identity");

const otherTabs = new BroadcastChannel(`systemone-session:${location.pathname}`);
const notice = h("div.notice.bar", { role: "status" });
let current;
let signedInHere = false;
// One request at a time, so that an older reply never replaces a newer one.
let queue = Promise.resolve();

/** Gives the session as the server has it now. */
export function loadSession() {
  const load = async () => adopt(await get("session"));
  return (queue = queue.then(load, load));
}

/** Updates the header's account and balance. If the server cannot be reached, the next action says so. */
export const refreshSession = () => loadSession().catch(() => null);

export async function signIn(key) {
  await post("session", { key });
  signedInHere = true;
  otherTabs.postMessage("changed");
  await loadSession();
}

const signOut = reporting(() => identity, async () => {
  await send("DELETE", "session");
  sessionEvents.dispatchEvent(new Event("signed-out"));
  otherTabs.postMessage("changed");
  await loadSession();
});

function adopt(session) {
  const { account, keys_on } = session;
  const changed = current && (current.account?.id !== account?.id || current.keys_on !== keys_on);
  expectAccount(account?.id);
  // Drawing the same again would drop the focus, or a click that has begun.
  if (JSON.stringify(current?.account) !== JSON.stringify(account)) drawIdentity(account);
  current = session;
  if (changed) {
    if (account && !signedInHere) announce(account.name);
    else notice.remove();
    signedInHere = false;
    sessionEvents.dispatchEvent(new Event("changed"));
  }
  return session;
}

function drawIdentity(account) {
  fill(
    identity,
    account && [
      h("strong.clip", { title: account.name }, account.name),
      account.credits !== null && h("span.muted.balance", credits(account.credits)),
      h("button.quiet", { onclick: signOut }, "Sign out"),
    ],
  );
}

function announce(name) {
  const text = h("p", "Another tab signed in as ", h("strong", name), ", so this tab now uses that account too.");
  pin(fill(notice, text, iconButton("close", "Dismiss this notice", () => notice.remove())));
}

otherTabs.onmessage = refreshSession;
events.addEventListener("unauthorized", refreshSession);
addEventListener("focus", refreshSession);
