import { create } from "zustand";
import { request } from "./client";
import type { Decision, Rewind, Run } from "./types";

/** Counts this tab's changes to sessions, so that its views need not wait for their next look. */
export const useChanges = create(() => ({ count: 0 }));
const noteChange = () => useChanges.setState(({ count }) => ({ count: count + 1 }));

export const sessionPath = (session: string) => `/v1/sessions/${encodeURIComponent(session)}`;

export function studioPath(route: string, query: Record<string, string | number>) {
  return `/studio/${route}?${new URLSearchParams(Object.entries(query).map(([key, it]) => [key, `${it}`]))}`;
}

export function change<T>(method: string, path: string, body?: unknown) {
  return request<T>(method, path, body).finally(noteChange);
}

export const resume = (session: string, decisions: Record<string, Decision> = {}) =>
  change<Run>("POST", studioPath("resume", { session }), { decisions, wait: false });

export const cancel = (session: string) => change<Run>("POST", `${sessionPath(session)}/cancel`);
export const fork = (session: string, at: number) =>
  change<{ id: string }>("POST", studioPath("fork", { session }), { at });
export const rewind = (session: string, to: number, how: { files: boolean; keep_changed?: boolean }) =>
  change<Rewind>("POST", `${sessionPath(session)}/rewind`, { to, ...how });
export const rename = (session: string, title: string) =>
  change("PUT", studioPath("title", { session }), { title });
export const remove = (session: string) => change("DELETE", studioPath("session", { session }));
