/** Checking and running the canvas. */

import { create } from "zustand";
import { request } from "../api/client";
import { follow } from "../api/events";
import * as sessions from "../api/sessions";
import type { Decision, Run } from "../api/types";
import { useLayout } from "../layout";
import { choose } from "../ui/dialogs";
import { report } from "../ui/toast";
import { applyEvents, type Progress } from "./progress";
import { currentDocument, useEditor } from "./store";

interface Problem {
  node: string;
  port: string;
  message: string;
}

interface RunView extends Progress {
  busy: boolean;
  problems: Problem[];
}

export const useRun = create<RunView>(() => ({ busy: false, nodes: new Map(), problems: [] }));

const acknowledged = new Set<string>();
let watching = new AbortController();
let cursor = { id: "" };

export const draft = () => ({ document: currentDocument(), source: useEditor.getState().file?.path });

export async function check() {
  const found = await request<{ problems: Problem[]; cautions: Problem[] }>("POST", "/studio/check", draft());
  useRun.setState({ problems: found.problems });
  return found;
}

/** A file may be someone else's, so where keys go and what tools can reach is shown once before it runs. */
async function acknowledge(cautions: Problem[]): Promise<boolean> {
  const lines = cautions.map(({ node, port, message }) => `${node}.${port}: ${message}`);
  const unseen = lines.filter((line) => !acknowledged.has(line));
  if (unseen.length && !(await choose("Before this runs", unseen.join("\n"), { Run: "primary" })))
    return false;
  unseen.forEach((line) => acknowledged.add(line));
  return true;
}

export async function start() {
  if (useRun.getState().busy || !useEditor.getState().nodes.length) return;
  forgetRun();
  useRun.setState({ busy: true });
  const { signal } = watching;
  try {
    const { problems, cautions } = await check();
    if (problems.length || !(await acknowledge(cautions)) || signal.aborted) return;
    const { session } = await sessions.change<Run>("POST", "/studio/runs", draft());
    if (signal.aborted) return;
    useLayout.setState({ canvas: session });
    await watch();
  } finally {
    if (signal === watching.signal) useRun.setState({ busy: false });
  }
}

/** Follows the canvas's run from the last event seen. */
export async function watch() {
  const session = useLayout.getState().canvas;
  if (!session) return;
  watching.abort();
  const { signal } = (watching = new AbortController());
  useRun.setState({ busy: true });
  try {
    await follow(session, cursor, signal, (events) => useRun.setState((view) => applyEvents(view, events)));
  } catch (error) {
    if (signal.aborted) return;
    if (cursor.id) report(error); // Otherwise it is the run from before a reload, which has been deleted.
    forgetRun();
  }
  useRun.setState({ busy: false });
  sessions.noteChange();
}

// A stopped run goes on when it is resumed, from the canvas or from the sessions view.
sessions.useChanges.subscribe(async () => {
  const { busy, run } = useRun.getState();
  if (busy || !run || run.status === "completed") return;
  const now = await sessions.readRun(run.session).catch(() => run);
  const hasMoved = now?.records !== run.records || now.status !== run.status || now.error !== run.error;
  if (hasMoved && useRun.getState().run === run) await watch();
});

export function forgetRun() {
  watching.abort();
  watching = new AbortController();
  cursor = { id: "" };
  useLayout.setState({ canvas: "" });
  useRun.setState({ busy: false, run: undefined, nodes: new Map(), problems: [] });
}

export async function decide(id: string, decision: Decision) {
  await sessions.resume(useLayout.getState().canvas, { [id]: decision });
}

export async function stop() {
  const session = useLayout.getState().canvas;
  if (session) await sessions.cancel(session);
}
