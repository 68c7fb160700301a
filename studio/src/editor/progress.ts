/** What the canvas's latest run made of each node, and which nodes have changed since. */

import type { Pending } from "../api/types";
import type { Step } from "../journal/step";
import { asText } from "../ui/format";
import { byId, bySource, byTarget, cached, type Card, type Graph } from "./document";
import type { Editor, Ran } from "./store";

export interface NodeState {
  status: string;
  /** One for each item inside a ForEach, in the order of the items. */
  outputs: Record<string, unknown>[];
  seconds: number;
  errors: string[];
  pending: Pending[];
}

/** A node with several items shows the first of these that any item has. */
const URGENCY = ["failed", "running", "paused", "cancelled", "interrupted", "ready", "queued", "completed"];
const SHOWN_ERRORS = 3;

/** By the names that the nodes had in the run. */
export const nodeStates = cached((steps: Step[]) => {
  const states = new Map<string, NodeState>();
  for (const [name, tasks] of Map.groupBy(steps, (step) => step.work?.name)) {
    if (name === undefined) continue;
    const having = (wanted: string) => tasks.filter(({ status }) => status === wanted);
    states.set(name, {
      status: URGENCY.find((status) => having(status).length) ?? tasks[0]?.status ?? "",
      outputs: tasks.map(({ status, result }) => (status === "completed" ? { ...(result as object) } : {})),
      seconds: tasks.reduce((longest, { seconds = 0 }) => Math.max(longest, seconds), 0),
      errors: having("failed")
        .slice(0, SHOWN_ERRORS)
        .map(({ result }) => asText(result)),
      pending: having("paused").flatMap(({ work }) => work?.pending ?? []),
    });
  }
  return states;
});

const inputsText = cached(({ inputs }: Card["data"]) =>
  JSON.stringify(Object.entries(inputs).toSorted(([a], [b]) => (a < b ? -1 : 1))),
);

/** All that decides a node's result, except for what the nodes before it give. */
function setupOf({ nodes, edges }: Graph, { id, data }: Card) {
  const feeds = byTarget(edges).get(id) ?? [];
  const ends = feeds.map((edge) => [
    byId(nodes).get(edge.source)?.data.identity,
    edge.sourceHandle,
    edge.targetHandle,
  ]);
  return inputsText(data) + JSON.stringify(ends);
}

export const nodesAsRun = (graph: Graph): Ran["nodes"] =>
  Object.fromEntries(
    graph.nodes.map((node) => [node.data.identity, { name: node.id, setup: setupOf(graph, node) }]),
  );

/** The nodes that were changed or added since the run, and all that they feed. */
export const staleNodes = cached((editor: Editor) => {
  const { ran, nodes, edges } = editor;
  const changed = ran
    ? nodes.filter((node) => ran.nodes[node.data.identity]?.setup !== setupOf(editor, node))
    : [];
  const stale = new Set(changed.map(({ id }) => id));
  for (const id of stale) for (const { target } of bySource(edges).get(id) ?? []) stale.add(target);
  return stale;
});
