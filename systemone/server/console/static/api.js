// Calls the console's endpoints. URLs are relative, so they work under any path prefix.

import { Refusal } from "./errors.js";

/** The server's root as this browser sees it, with no slash at the end. */
export const BASE_URL = new URL(".", document.baseURI).href.slice(0, -1);

/** Fires "unauthorized" when the sign-in has ended or belongs to another account. */
export const events = new EventTarget();

const headers = { "X-System-One-Console": "1", "Content-Type": "application/json" };

/** All tabs share one cookie, so the server is told which account this tab shows, and refuses any other. */
export function expectAccount(id) {
  headers["X-System-One-Account"] = String(id ?? "none");
}

export async function send(method, path, body, signal) {
  const response = await fetch(`api/system-one/${path}`, { method, headers, body, signal }).catch((error) => {
    throw signal?.aborted ? error : new Refusal("The server cannot be reached. Check that it is running, then try again.");
  });
  if (response.ok) return response;
  const { status } = response;
  const isSignIn = method === "POST" && path === "session";
  if (status === 401 && !isSignIn) events.dispatchEvent(new Event("unauthorized"));
  const { error } = await response.json().catch(() => ({}));
  if (!error?.message) throw new Refusal(`A proxy in front of the server answered ${status} ${response.statusText}. Ask its owner.`);
  throw new Refusal(error.message, { place: error.detail?.place, code: error.code, status, id: error.request_id });
}

export const get = async (path) => (await send("GET", path)).json();
export const post = (path, content) => send("POST", path, JSON.stringify(content));
