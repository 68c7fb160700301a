import { findPort, nodeType, useCatalog } from "../api/catalog";
import { byId, bySource, byTarget, endsOf, isSameEnd, wire, type End, type Graph } from "./document";
import { edit } from "./store";

export function portAt({ nodes }: Graph, end: End, side: "inputs" | "outputs") {
  return findPort(nodeType(byId(nodes).get(end.node)?.data.type ?? "")?.[side], end.port);
}

function reaches({ edges }: Graph, start: string, goal: string): boolean {
  const seen = new Set([start]);
  for (const id of seen) for (const edge of bySource(edges).get(id) ?? []) seen.add(edge.target);
  return seen.has(goal);
}

/** Why this output cannot feed this input. Empty if it can. */
export function refusal(graph: Graph, from: End, to: End): string {
  const [output, input] = [portAt(graph, from, "outputs"), portAt(graph, to, "inputs")];
  if (!output || !input) return "That port is unknown.";
  const fits = useCatalog.getState().accepts[input.type]?.includes(output.type);
  if (!fits && !(input.many && output.type === "list")) {
    return `${to.node}.${to.port} takes ${input.type}, but ${from.node}.${from.port} gives ${output.type}.`;
  }
  const feeds = byTarget(graph.edges).get(to.node) ?? [];
  if (feeds.map(endsOf).some(([source, target]) => isSameEnd(source, from) && isSameEnd(target, to)))
    return "These ports are already connected.";
  return reaches(graph, to.node, from.node) ? "That would form a cycle." : "";
}

/** An input that takes one edge gives up the one it had. */
export function connect(from: End, to: End) {
  edit((graph) => {
    const many = portAt(graph, to, "inputs")?.many;
    const kept = graph.edges.filter((edge) => many || !isSameEnd(endsOf(edge)[1], to));
    return { edges: [...kept, wire(from, to)] };
  });
}
