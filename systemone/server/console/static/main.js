// Shows the page that the URL's fragment names.

import { fill, h, iconButton, prose } from "./dom.js";
import { advice } from "./errors.js";
import { keysOffPage, keysPage } from "./keys.js";
import { modelsPage } from "./models.js";
import { playgroundPage } from "./playground.js";
import { referencePage } from "./reference.js";
import { reviewPage } from "./review.js";
import { identity, loadSession, sessionEvents, signInFromLink, signInPage } from "./session.js";
import { usagePage } from "./usage.js";

/** `draw` takes the session and gives the page. An `open` page needs no sign-in. */
const PAGES = new Map([
  ["#playground", { title: "Playground", draw: playgroundPage }],
  ["#review", { title: "Review", draw: reviewPage, needsToken: true }],
  ["#keys", { title: "Keys", draw: keysPage, needsKeys: true }],
  ["#usage", { title: "Usage", draw: usagePage, needsKeys: true }],
  ["#models", { title: "Models", draw: modelsPage }],
  ["#api", { title: "API", draw: referencePage, open: true }],
]);
const THEME = "systemone-theme";
const DOUBLE_TAP_MS = 350;
const DOUBLE_TAP_PIXELS = 24;
const main = document.querySelector("main");
const root = document.documentElement;
let visit = 0;

async function navigate(event) {
  await signInFromLink();
  const mine = ++visit;
  const hash = PAGES.has(location.hash) ? location.hash : "#playground";
  const { title, draw, needsKeys, needsToken, open } = PAGES.get(hash);
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === hash ? "page" : null;
  document.title = `${title} · systemone`;
  let page;
  try {
    const session = await loadSession().catch((error) => (open ? {} : Promise.reject(error)));
    if (mine !== visit) return;
    const needsSignIn = session.keys_on ? !open && !session.account : needsToken && session.token === "needed";
    if (needsSignIn) page = signInPage(session);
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

/** Makes a double click or a double tap on a button, or a held Enter key, act once. */
function ignoreRepeats() {
  // The first click may move or remove its button, so the second is dropped wherever it lands.
  let beganOnButton = false;
  let isTouch = false;
  let lastClick = null;
  const ignore = (event) => {
    event.preventDefault();
    event.stopPropagation();
  };
  // `detail` counts the clicks of a mouse, but cannot be relied on for taps.
  const isSecondTap = ({ timeStamp, screenX, screenY }) =>
    isTouch &&
    lastClick &&
    timeStamp - lastClick.timeStamp < DOUBLE_TAP_MS &&
    Math.hypot(screenX - lastClick.screenX, screenY - lastClick.screenY) < DOUBLE_TAP_PIXELS;
  const onMouse = (event) => {
    if (!event.detail) return; // from the keyboard or from a script
    if (event.detail === 1 && !isSecondTap(event)) beganOnButton = Boolean(event.target.closest?.("button"));
    else if (beganOnButton) ignore(event);
    if (event.type === "click") lastClick = event;
  };
  const onKey = (event) => {
    const addsLine = event.target.matches?.("textarea") && !event.ctrlKey && !event.metaKey;
    if (event.key === "Enter" && event.repeat && !addsLine) ignore(event);
  };
  addEventListener("pointerdown", (event) => (isTouch = event.pointerType === "touch"), true);
  addEventListener("mousedown", onMouse, true);
  addEventListener("click", onMouse, true);
  addEventListener("keydown", onKey, true);
}

fill(document.querySelector("nav"), [...PAGES].map(([href, { title }]) => h("a", { href }, title)));
fill(document.querySelector("#corner"), identity, iconButton("theme", "Switch between light and dark", switchTheme));
ignoreRepeats();
addEventListener("hashchange", navigate);
sessionEvents.addEventListener("changed", (event) => {
  fill(main); // at once, so that nothing stays in view that the session has no right to
  navigate(event);
});
navigate();
root.dataset.theme = localStorage.getItem(THEME) ?? "";
