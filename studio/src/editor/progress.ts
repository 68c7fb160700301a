/** What each node has made of the canvas's run so far, folded from its events. */

import type { Pending, Run, RunEvent } from "../api/types";

export interface NodeState {
  status: string;
  /** More than one inside a ForEach, in the order of the items. */
  tasks: string[];
  /** By task. */
  outputs: Map<string, Record<string, unknown>>;
  seconds: number;
  text: string;
  note: string;
  error: string;
  pending: Pending[];
}

export interface Progress {
  nodes: Map<string, NodeState>;
  /** As it was when it last stopped. */
  run?: Run;
}

const FRESH: NodeState = {
  status: "",
  tasks: [],
  outputs: new Map(),
  seconds: 0,
  text: "",
  note: "",
  error: "",
  pending: [],
};

export function applyEvents(before: Progress, events: RunEvent[]): Progress {
  const nodes = new Map(before.nodes);
  const update = (id: string, change: (state: NodeState) => Partial<NodeState>) => {
    const state = nodes.get(id) ?? FRESH;
    nodes.set(id, { ...state, ...change(state) });
  };
  let run = before.run;
  for (const event of events) {
    switch (event.type) {
      case "routed":
        for (const [node, planned] of Map.groupBy(event.tasks, ({ node }) => node)) {
          update(node, () => ({ tasks: planned.map(({ task }) => task), outputs: new Map() }));
        }
        for (const node of event.skipped) update(node, () => ({ status: "skipped" }));
        break;
      case "node_started":
        update(event.node, () => ({ status: "running", error: "", pending: [] }));
        break;
      case "node_paused":
        update(event.node, () => ({ status: "paused" }));
        break;
      case "node_failed":
        update(event.node, () => ({ status: "failed", error: event.error }));
        break;
      case "node_finished":
        update(event.node, ({ status, tasks, outputs, seconds }) => ({
          // Filled in place, since a copy for each of many items would cost their square.
          outputs: outputs.set(event.task, event.update),
          status: event.denied ? "denied" : outputs.size < tasks.length ? status : "completed",
          seconds: Math.max(seconds, event.seconds),
          pending: [],
        }));
        break;
      case "nested":
        update(event.source, (state) => overheard(state, event.event));
        break;
      case "result":
        run = event;
        for (const [id, { status }] of nodes) {
          // A question's id starts with its task's name: the node's, and then # or / and more.
          const pending = event.pending.filter((question) => question.id.split(/[#/]/)[0] === id);
          const isCut = status === "running" || (status === "paused" && !pending.length);
          if (isCut || status === "paused")
            update(id, () => ({ pending, status: isCut ? "cancelled" : status }));
        }
    }
  }
  return { nodes, run };
}

/** What an Agent node's own run says. The texts of several items at once would be a jumble. */
function overheard({ text, tasks }: NodeState, event: RunEvent): Partial<NodeState> {
  if (event.type === "notice") return { note: event.text };
  if (tasks.length > 1) return {};
  if (event.type === "text_delta") return { text: text + event.text };
  if (event.type === "reply_rejected") return { text: "" };
  return event.type === "call_started" ? { text: `${text}\n\nCalling \`${event.name}\`\n\n` } : {};
}
