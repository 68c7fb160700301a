/** Every request to the server, and the token that they carry. */

import { create } from "zustand";
import { parseJson } from "./json";

const TOKEN = "ferrule.token";

/** How the latest request fared. */
export const useServer = create<{ state: "up" | "down" | "locked" }>(() => ({ state: "up" }));

export class ApiError extends Error {
  constructor(
    message: string,
    readonly code: string,
  ) {
    super(message);
  }
}

/** Takes the token out of the address bar, before anything else happens. */
export async function enter() {
  const link = new URLSearchParams(location.hash.slice(1));
  history.replaceState(null, "", location.pathname);
  const ticket = link.get("ticket");
  const bought =
    ticket && (await request<{ token: string }>("POST", "/studio/enter", { ticket }).catch(() => null));
  const token = bought ? bought.token : link.get("token");
  // Not a cookie, which the browser would also send to every other port of this machine.
  if (token && /^[\w-]+$/.test(token)) localStorage.setItem(TOKEN, token);
}

export async function send(method: string, path: string, body?: unknown, signal?: AbortSignal) {
  const headers = {
    Authorization: `Bearer ${localStorage.getItem(TOKEN)}`,
    "Content-Type": "application/json",
  };
  let response: Response;
  try {
    response = await fetch(path, { method, headers, body: JSON.stringify(body), signal, cache: "no-store" });
  } catch (error) {
    if (signal?.aborted) throw error;
    useServer.setState({ state: "down" });
    throw new ApiError("The studio's server does not answer. Start ferrule studio again.", "down");
  }
  useServer.setState({ state: response.status === 401 ? "locked" : "up" });
  if (response.ok) return response;
  if (response.status === 401) throw new ApiError("Open the link that ferrule studio printed.", "locked");
  const refusal = await response.json().catch(() => undefined);
  throw new ApiError(
    refusal?.error?.message ?? `The server answered ${response.status}.`,
    refusal?.error?.code,
  );
}

export async function request<T>(method: string, path: string, body?: unknown, signal?: AbortSignal) {
  const response = await send(method, path, body, signal);
  return (response.status === 204 ? undefined : parseJson(await response.text())) as T;
}
