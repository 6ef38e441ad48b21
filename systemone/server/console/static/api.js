// Calls the console's endpoints. Addresses are relative, so a path prefix needs no telling.

export class Refusal extends Error {
  /** `place` names the part of the request that is at fault, such as questions.team.criteria. */
  constructor(message, place, code) {
    super(message);
    Object.assign(this, { place, code });
  }
}

/** Fires "signed-out" when the sign-in has ended, and "stale" when the session has changed. */
export const events = new EventTarget();

export async function send(method, path, body, signal) {
  const headers = { "X-System-One-Console": "1", "Content-Type": "application/json" };
  const response = await fetch(`api/system-one/${path}`, { method, headers, body, signal }).catch((error) => {
    throw signal?.aborted ? error : new Refusal("The server cannot be reached. Check that it is running.");
  });
  if (response.ok) return response;
  if (response.status === 401 && path !== "session") events.dispatchEvent(new Event("signed-out"));
  const { error } = await response.json().catch(() => ({}));
  throw new Refusal(error?.message ?? `The server answered ${response.status}.`, error?.detail?.place, error?.code);
}

export const get = async (path) => (await send("GET", path)).json();
export const post = (path, content) => send("POST", path, JSON.stringify(content));
export const sessionChanged = () => events.dispatchEvent(new Event("stale"));
