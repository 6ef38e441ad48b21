// Shows the page that the address names, and who is signed in.

import { events, get, send } from "./api.js";
import { credits, fill, h, iconButton, prose } from "./dom.js";
import { keysOffPage, signInPage } from "./entrance.js";
import { keysPage } from "./keys.js";
import { modelsPage } from "./models.js";
import { playgroundPage } from "./playground.js";
import { referencePage } from "./reference.js";
import { usagePage } from "./usage.js";

const PAGES = new Map([
  ["#playground", { draw: playgroundPage }],
  ["#keys", { draw: keysPage, needsKeys: true }],
  ["#usage", { draw: usagePage, needsKeys: true }],
  ["#models", { draw: modelsPage }],
  ["#api", { draw: referencePage, open: true }],
]);
const THEME = "systemone-theme";
const main = document.querySelector("main");
const root = document.documentElement;
const identity = h("div.identity");
let visit = 0;

async function navigate(event) {
  const mine = ++visit;
  const hash = PAGES.has(location.hash) ? location.hash : "#playground";
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === hash ? "page" : null;
    if (link.hash === hash) document.title = `${link.textContent} · systemone`;
  }
  const page = await pageFor(PAGES.get(hash)).catch(failure);
  if (mine !== visit) return;
  fill(main, page);
  if (event) scrollTo(0, 0);
  (main.querySelector(".entrance input") ?? (event && main))?.focus({ preventScroll: true });
}

async function pageFor({ draw, needsKeys, open }) {
  if (open) {
    refreshSession().catch(() => fill(identity));
    return draw();
  }
  const session = await refreshSession();
  if (session.keys_on && !session.account) return signInPage(() => navigate(true));
  return needsKeys && !session.keys_on ? keysOffPage() : draw(session);
}

function failure(error) {
  return h(
    "div.card.entrance",
    h("h1", "This page could not be shown"),
    h("p.muted", { role: "alert" }, prose(error.message)),
    h("button", { onclick: navigate }, "Try again"),
  );
}

async function refreshSession() {
  const session = await get("session");
  const { account } = session;
  fill(
    identity,
    account && [
      h("strong.clip", account.name),
      account.credits !== null && h("span.muted.balance", credits(account.credits)),
      h("button.quiet", { onclick: signOut }, "Sign out"),
    ],
  );
  return session;
}

/** Reloading drops what the account left in the playground. */
function signOut() {
  send("DELETE", "session").then(() => location.reload(), (error) => fill(main, failure(error)));
}

/** The system's theme applies until it is switched here. */
function switchTheme() {
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = dark ? "light" : "dark";
  localStorage.setItem(THEME, root.dataset.theme);
}

fill(document.querySelector("#corner"), identity, iconButton("theme", "Switch between light and dark", switchTheme));
addEventListener("hashchange", navigate);
events.addEventListener("signed-out", navigate);
events.addEventListener("stale", () => refreshSession().catch(() => fill(identity)));
navigate();
root.dataset.theme = localStorage.getItem(THEME) ?? "";
