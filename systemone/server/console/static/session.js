// Who is signed in: the sign-in, the header, and what this tab keeps for the account.

import { events, expectAccount, get, post, send } from "./api.js";
import { credits, fill, h, icon, iconButton, pin, prose, whenChanged } from "./dom.js";
import { advice, reporting } from "./errors.js";

/** Fires "changed" when the page no longer fits the session, and "leaving" before it is loaded afresh. */
export const sessionEvents = new EventTarget();
export const identity = h("div.identity");

const PREFIX = `systemone:${location.pathname}:`;
const otherTabs = new BroadcastChannel(PREFIX);
const notice = h("div.notice.bar", { role: "status" });
let current;
// The account whose data this page may hold: null with keys off, and undefined before the first.
let owner;
let signedInHere = false;
// "asked" once Sign out was pressed, and "done" once the server has agreed.
let signOutState = null;
// One request at a time, so that an older reply never replaces a newer one.
let queue = Promise.resolve();

/** Session storage belongs to one tab, and ends with it or at a sign-out. It may be full or blocked. */
export const tabStorage = {
  get: (key) => attempt(() => sessionStorage.getItem(PREFIX + key)),
  set: (key, text) => signOutState === "done" || attempt(() => sessionStorage.setItem(PREFIX + key, text) ?? true),
  remove: (key) => attempt(() => sessionStorage.removeItem(PREFIX + key)),
};

function attempt(action) {
  try {
    return action();
  } catch {
    return null;
  }
}

/** Gives the session as the server has it now. */
export function loadSession() {
  const load = async () => adopt(await get("session"));
  return (queue = queue.then(load, load));
}

/** Updates the header's account and balance. If the server cannot be reached, the next action says so. */
export const refreshSession = () => loadSession().catch(() => null);

/** `key` is an API key, or the token of a server that has no keys. */
export async function signIn(key) {
  await post("session", { key });
  signedInHere = true;
  otherTabs.postMessage("changed");
  await loadSession();
}

async function signOut() {
  signOutState = "asked";
  try {
    await send("DELETE", "session");
    finishSignOut();
  } catch (error) {
    announce(`You are still signed in. ${advice(error)}`);
    refreshSession(); // in case only the reply was lost
  }
}

function finishSignOut() {
  otherTabs.postMessage("signed-out");
  forgetEverything();
}

function forgetEverything() {
  signOutState = "done";
  attempt(() => Object.keys(sessionStorage).forEach((key) => key.startsWith(PREFIX) && sessionStorage.removeItem(key)));
  startAfresh();
}

/** Only a new page is sure to hold nothing of the last account's. The promise stalls what waits for a session. */
function startAfresh() {
  sessionEvents.dispatchEvent(new Event("leaving"));
  fill(document.body);
  location.reload();
  return (queue = new Promise(() => {}));
}

function adopt(session) {
  const { account, keys_on, token } = session;
  const isSignedIn = Boolean(account) || token === "given";
  if (signOutState && !isSignedIn) {
    finishSignOut();
    return queue;
  }
  const next = account?.id ?? (keys_on ? owner : null);
  const news = account && current && !signedInHere && `Another tab signed in as \`${account.name}\`, so this tab now uses that account too.`;
  if (owner !== undefined && next !== owner) {
    if (news) tabStorage.set("notice", news);
    return startAfresh();
  }
  const before = current;
  [current, owner] = [session, next];
  expectAccount(account?.id);
  if (isSignedIn) tabStorage.set("signed-in-with", account ? "key" : "token");
  drawIdentity({ account, isSignedIn });
  if (before && rightsOf(before) !== rightsOf(session)) {
    notice.remove();
    if (news && !before.account) announce(news);
    else if (before.account?.reviewer && account) announce("This account is no longer a reviewer.");
    signedInHere = false;
    sessionEvents.dispatchEvent(new Event("changed"));
  }
  return session;
}

const rightsOf = ({ account, keys_on, token }) => [account?.id, account?.reviewer, keys_on, token].join();

const drawIdentity = whenChanged(({ account, isSignedIn }) =>
  fill(
    identity,
    account && h("strong.clip", { title: account.name }, account.name),
    account && account.credits !== null && h("span.muted.balance", credits(account.credits)),
    isSignedIn && h("button.quiet", { onclick: signOut }, "Sign out"),
  ),
);

function announce(text) {
  pin(fill(notice, h("p", prose(text)), iconButton("close", "Dismiss this notice", () => notice.remove())));
}

const SIGN_INS = {
  key: {
    label: "API key",
    placeholder: "so_…",
    lead: "This server has keys on. Its owner makes them with `systemone keys create`.",
    ended: "Your sign-in has ended: it is 7 days old, or its key was revoked. What you typed in the playground is kept.",
  },
  token: {
    label: "Token",
    placeholder: "",
    lead: "Others can reach this server, and it has no keys. So reviewing needs the token that it printed when it started.",
    ended: "Your sign-in has ended: it is 7 days old, or the server has restarted and printed a new token.",
  },
};

export function signInPage({ keys_on }) {
  const kind = keys_on ? "key" : "token";
  const { label, placeholder, lead, ended } = SIGN_INS[kind];
  const key = h("input", { type: "password", required: true, placeholder, autocomplete: "off" });
  const field = h("div", h("label", h("span", label), key));
  return h(
    "form.card.entrance",
    { onsubmit: reporting(() => field, () => signIn(key.value), key) },
    icon("key"),
    h("h1", "Sign in"),
    tabStorage.get("signed-in-with") === kind && h("p.notice", { role: "status" }, ended),
    h("p.muted", prose(lead)),
    !isSecureContext && h("p.notice", `This page came over plain HTTP, so others on the network can read the ${kind} and use your sign-in. Ask the server's owner for HTTPS.`),
    field,
    h("button.primary", "Sign in"),
  );
}

/** The link that a server prints ends in `#review?token=…`. The token does not stay in the address bar. */
export async function signInFromLink() {
  const [page, query] = location.hash.split("?");
  const token = new URLSearchParams(query).get("token");
  if (!token) return;
  history.replaceState(null, "", page);
  await signIn(token).catch((error) => announce(advice(error)));
}

otherTabs.onmessage = ({ data }) => (data === "signed-out" ? forgetEverything() : refreshSession());
events.addEventListener("denied", refreshSession);
addEventListener("focus", refreshSession);
if (tabStorage.get("notice")) announce(tabStorage.get("notice"));
tabStorage.remove("notice");
