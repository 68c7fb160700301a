/** Starting and stopping the canvas's run. What it has come to is read from its journal. */

import { create } from "zustand";
import * as sessions from "../api/sessions";
import type { Decision, Run } from "../api/types";
import type { Live } from "../journal/live";
import { journalOf, watch } from "../journal/watch";
import { choose } from "../ui/dialogs";
import { acknowledge, check, draft } from "./checks";
import { nodesAsRun, nodeStates, type NodeState } from "./progress";
import { useEditor } from "./store";

interface RunView {
  /** From the click on Run until the run has a session. Aborting it stops the run. */
  starting?: AbortController;
  isLoading: boolean;
  run?: Run | null;
  nodes: Map<string, NodeState>;
  heard: Map<string, Live>;
}

export const useRun = create<RunView>(() => ({ isLoading: false, nodes: new Map(), heard: new Map() }));

export const isBusy = ({ starting, isLoading, run }: RunView) =>
  !!starting || isLoading || run?.status === "running";

const currentSession = () => useEditor.getState().ran?.session ?? "";

function readJournal() {
  const { about, error, run, runs, heard } = journalOf(currentSession());
  const isLoading = !!currentSession() && !about && !error;
  useRun.setState({ isLoading, run, heard, nodes: nodeStates(runs.at(-1)?.steps ?? []) });
}

let unwatch = () => {};
useEditor.subscribe(({ ran }, before) => {
  if (ran === before.ran) return;
  unwatch();
  unwatch = watch(currentSession(), readJournal);
  readJournal();
});

/** Asks before the canvas loses sight of a run that is not over. */
export async function mayLeaveRun(): Promise<boolean> {
  const view = useRun.getState();
  if (!isBusy(view) && view.run?.status !== "paused") return true;
  const doing = isBusy(view) ? "running" : "waiting";
  const message = "If you leave it, it stays under Sessions, where you can follow it or stop it.";
  const choices = { [`Leave it ${doing}`]: "plain", "Stop it": "primary" } as const;
  const answer = await choose(`The last run is still ${doing}`, message, choices);
  if (answer === "Stop it") await stop();
  return !!answer;
}

export async function start() {
  if (isBusy(useRun.getState()) || !useEditor.getState().nodes.length || !(await mayLeaveRun())) return;
  const starting = new AbortController();
  useRun.setState({ starting });
  useEditor.setState({ ran: null });
  // Taken together, so that what runs is what was checked, whatever is typed meanwhile.
  const [body, editor, checked] = [draft(), useEditor.getState(), check()];
  try {
    const { problems, cautions } = await checked;
    if (problems.length || starting.signal.aborted || !(await acknowledge(cautions))) return;
    const { session } = await sessions.change<Run>("POST", "/studio/runs", body);
    if (editor.opened === useEditor.getState().opened)
      useEditor.setState({ ran: { session, nodes: nodesAsRun(editor) } });
    if (starting.signal.aborted) await sessions.cancel(session);
  } finally {
    useRun.setState({ starting: undefined });
  }
}

export const decide = (id: string, decision: Decision) =>
  sessions.resume(currentSession(), { [id]: decision });

export async function stop() {
  useRun.getState().starting?.abort();
  if (currentSession()) await sessions.cancel(currentSession());
}
