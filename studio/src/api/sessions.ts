import { create } from "zustand";
import { request } from "./client";
import type { Decision, JournalRecord, Run, Session } from "./types";

const PAGE = 1000;

/** Counts changes to sessions, so that every view of one reads it again. */
export const useChanges = create(() => ({ count: 0 }));
export const noteChange = () => useChanges.setState(({ count }) => ({ count: count + 1 }));

export const sessionPath = (session: string) => `/v1/sessions/${encodeURIComponent(session)}`;

export function change<T>(method: string, path: string, body?: unknown) {
  return request<T>(method, path, body).finally(noteChange);
}

/** The session's latest run, if it has one. */
export async function readRun(session: string, signal?: AbortSignal) {
  return (await request<{ run: Run | null }>("GET", sessionPath(session), undefined, signal)).run;
}

export async function readRecords(session: string, signal: AbortSignal) {
  const records: JournalRecord[] = [];
  for (;;) {
    const path = `${sessionPath(session)}/records?after=${records.length}&limit=${PAGE}`;
    const page = await request<JournalRecord[]>("GET", path, undefined, signal);
    records.push(...page);
    if (page.length < PAGE) return records;
  }
}

export const resume = (session: string, decisions: Record<string, Decision> = {}) =>
  change<Run>("POST", `/studio/sessions/${encodeURIComponent(session)}/resume`, { decisions, wait: false });

export const cancel = (session: string) => change<Run>("POST", `${sessionPath(session)}/cancel`);
export const fork = (session: string, at: number) =>
  change<Session>("POST", `${sessionPath(session)}/fork`, { at });
export const remove = (session: string) => change("DELETE", sessionPath(session));
