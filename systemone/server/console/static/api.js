// Calls the server. URLs are relative, so they work under any path prefix.

import { Refusal } from "./errors.js";
import { fromTree, parse } from "./json.js";

/** The server's root as this browser sees it, with no slash at the end. */
export const BASE_URL = new URL(".", document.baseURI).href.slice(0, -1);

/** Fires "denied" when the sign-in has ended, belongs to another account, or lacks a right. */
export const events = new EventTarget();

const headers = { "X-System-One-Console": "1", "Content-Type": "application/json" };

/** All tabs share one cookie, so the server is told which account this tab shows, and refuses any other. */
export function expectAccount(id) {
  headers["X-System-One-Account"] = String(id ?? "none");
}

/** Gives the reply's `text` and `headers`. A `Refusal` with no `code` leaves open whether the server acted. */
async function call(url, options = {}) {
  let response, text;
  try {
    response = await fetch(url, options);
    text = await response.text();
  } catch (error) {
    throw options.signal?.aborted ? error : new Refusal("The server cannot be reached. Check that it is running, then try again.");
  }
  const { ok, status, statusText } = response;
  const isOwn = status === 204 || /^(application\/json|text\/csv)/.test(response.headers.get("Content-Type"));
  if (ok && isOwn) return { text, headers: response.headers };
  if (ok) throw new Refusal("A proxy in front of the server answered with a page of its own, perhaps its sign-in. Reload this page, or ask its owner.");
  const { error } = await new Response(text).json().catch(() => ({}));
  if (!error?.message) throw new Refusal(`A proxy in front of the server answered ${`${status} ${statusText}`.trim()}. Ask its owner.`);
  const { place, prompt_tokens } = error.detail ?? {};
  throw new Refusal(error.message, { place, isTooLong: Boolean(prompt_tokens), code: error.code, status, id: error.request_id });
}

/** Calls one of the console's own endpoints. */
export function send(method, path, body, signal) {
  return call(`api/system-one/${path}`, { method, headers, body, signal }).catch((error) => {
    if ([401, 403].includes(error.status) && path !== "session") events.dispatchEvent(new Event("denied"));
    throw error;
  });
}

const decoded = ({ text }) => text && fromTree(parse(text));
export const get = (path) => send("GET", path).then(decoded);
export const post = (path, content) => send("POST", path, JSON.stringify(content)).then(decoded);
export const getPublic = (path) => call(path).then(decoded);
