// Shows the page that the URL's fragment names.

import { fill, h, iconButton, prose } from "./dom.js";
import { keysOffPage, signInPage } from "./entrance.js";
import { advice } from "./errors.js";
import { keysPage } from "./keys.js";
import { modelsPage } from "./models.js";
import { playgroundPage } from "./playground.js";
import { referencePage } from "./reference.js";
import { ignoreRepeats } from "./repeats.js";
import { reviewPage } from "./review.js";
import { identity, loadSession, sessionEvents } from "./session.js";
import { usagePage } from "./usage.js";

/** `draw` takes the session and gives the page. An `open` page needs no sign-in. */
const PAGES = new Map([
  ["#playground", { title: "Playground", draw: playgroundPage }],
  ["#review", { title: "Review", draw: reviewPage }],
  ["#keys", { title: "Keys", draw: keysPage, needsKeys: true }],
  ["#usage", { title: "Usage", draw: usagePage, needsKeys: true }],
  ["#models", { title: "Models", draw: modelsPage }],
  ["#api", { title: "API", draw: referencePage, open: true }],
]);
const THEME = "systemone-theme";
const main = document.querySelector("main");
const root = document.documentElement;
let visit = 0;

async function navigate(event) {
  const mine = ++visit;
  const hash = PAGES.has(location.hash) ? location.hash : "#playground";
  const { title, draw, needsKeys, open } = PAGES.get(hash);
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === hash ? "page" : null;
  document.title = `${title} · systemone`;
  let page;
  try {
    const session = await loadSession().catch((error) => (open ? {} : Promise.reject(error)));
    if (mine !== visit) return;
    if (!open && session.keys_on && !session.account) page = signInPage();
    else page = needsKeys && !session.keys_on ? keysOffPage() : await draw(session);
  } catch (error) {
    page = failure(error);
  }
  if (mine !== visit) return;
  fill(main, page);
  if (event) scrollTo(0, 0);
  (main.querySelector(".entrance input") ?? (event && main))?.focus({ preventScroll: true });
}

function failure(error) {
  return h(
    "div.card.entrance",
    h("h1", "This page could not be shown"),
    h("p.muted", { role: "alert" }, prose(advice(error))),
    h("button", { onclick: navigate }, "Try again"),
  );
}

/** The system's theme applies until it is switched here. */
function switchTheme() {
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = dark ? "light" : "dark";
  localStorage.setItem(THEME, root.dataset.theme);
}

fill(document.querySelector("nav"), [...PAGES].map(([href, { title }]) => h("a", { href }, title)));
fill(document.querySelector("#corner"), identity, iconButton("theme", "Switch between light and dark", switchTheme));
ignoreRepeats();
addEventListener("hashchange", navigate);
sessionEvents.addEventListener("changed", (event) => {
  // At once, so that nothing on the old account's page can act for the new one.
  fill(main);
  navigate(event);
});
navigate();
root.dataset.theme = localStorage.getItem(THEME) ?? "";
