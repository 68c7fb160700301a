/** Between a workflow as the server sends it and the nodes and edges on the canvas. */

import type { Connection, Edge, Node } from "@xyflow/react";
import { findPort, nodeType } from "../api/catalog";

export type Inputs = Record<string, unknown>;

/** The file's content, except that nodes are a list: JavaScript would reorder names such as "2". */
export interface Document {
  name: string;
  description: string;
  nodes: { id: string; type: string; inputs: Inputs; position: [number, number] | null }[];
  edges: [string, string][];
}

/** Its `id` is its name in the file. `identity` outlasts a new name, and is never given to another node. */
export type Card = Node<{ identity: string; type: string; inputs: Inputs }, "card">;
/** `written` is the input's name in the file, which may be an alias. */
export type Wire = Edge<{ written: string }> & { sourceHandle: string; targetHandle: string };

export interface Graph {
  name: string;
  description: string;
  nodes: Card[];
  edges: Wire[];
}

export interface End {
  node: string;
  port: string;
}

export const EMPTY: Document = { name: "", description: "", nodes: [], edges: [] };
export const CARD_WIDTH = 280;

let wires = 0;

export function wire(from: End, to: End, written = to.port): Wire {
  const ends = { source: from.node, sourceHandle: from.port, target: to.node, targetHandle: to.port };
  return { id: `wire-${++wires}`, ...ends, data: { written } };
}

/** The output that an edge starts at, and the input that it feeds. */
export function endsOf({ source, sourceHandle, target, targetHandle }: Connection | Edge): [End, End] {
  return [
    { node: source, port: sourceHandle ?? "" },
    { node: target, port: targetHandle ?? "" },
  ];
}

export const isSameEnd = (a: End, b: End) => a.node === b.node && a.port === b.port;

export function card(id: string, type: string, inputs: Inputs, x: number, y: number): Card {
  const data = { identity: crypto.randomUUID(), type, inputs };
  return { id, type: "card", data, position: { x, y }, ariaLabel: `Node ${id}` };
}

function toEnd(text: string): End {
  const dot = text.lastIndexOf(".");
  return { node: text.slice(0, dot), port: text.slice(dot + 1) };
}

export function toGraph({ name, description, nodes, edges }: Document): Graph {
  const types = new Map(nodes.map((node) => [node.id, nodeType(node.type)]));
  const wired = edges.map(([source, target]) => {
    const to = toEnd(target);
    const port = findPort(types.get(to.node)?.inputs, to.port)?.name ?? to.port;
    return wire(toEnd(source), { ...to, port }, to.port);
  });
  const columns = columnsOf(nodes, wired);
  const top = nodes.reduce((low, node) => (node.position ? Math.max(low, node.position[1] + 480) : low), 0);
  const filled: number[] = [];
  const cards = nodes.map(({ id, type, inputs, position }) => {
    if (position) return card(id, type, inputs, ...position);
    const column = columns.get(id) ?? 0;
    const y = filled[column] ?? top;
    filled[column] = y + 200 + 32 * (types.get(id)?.inputs.length ?? 3);
    return card(id, type, inputs, column * (CARD_WIDTH + 100), y);
  });
  return { name, description, nodes: cards, edges: wired };
}

/** For files without positions: each node stands to the right of those that feed it. */
function columnsOf(nodes: Document["nodes"], edges: Wire[]): Map<string, number> {
  const [into, from] = [byTarget(edges), bySource(edges)];
  const awaited = new Map([...into].map(([id, feeds]) => [id, feeds.length]));
  const columns = new Map(nodes.filter(({ id }) => !into.has(id)).map(({ id }) => [id, 0]));
  // A Map's iterator also reaches what is added on the way.
  for (const [id, column] of columns) {
    for (const { target } of from.get(id) ?? []) {
      awaited.set(target, (awaited.get(target) ?? 0) - 1);
      if (!awaited.get(target)) columns.set(target, column + 1);
    }
  }
  return columns;
}

export function toDocument({ name, description, nodes, edges }: Graph): Document {
  return {
    name,
    description,
    nodes: nodes.map(({ id, data, position }) => ({
      id,
      type: data.type,
      inputs: data.inputs,
      position: [Math.round(position.x), Math.round(position.y)],
    })),
    edges: edges.map((edge) => [
      `${edge.source}.${edge.sourceHandle}`,
      `${edge.target}.${edge.data?.written}`,
    ]),
  };
}

/** `base`, or else `base_2`, `base_3` and so on. */
export function freeName(base: string, taken: { has(name: string): boolean }): string {
  let name = base;
  for (let number = 2; taken.has(name); number++) name = `${base.replace(/_\d+$/, "")}_${number}`;
  return name;
}

/** Works its answer out once for each version of a list or graph, however many cards ask. */
export function cached<From extends object, To>(build: (from: From) => To) {
  const built = new WeakMap<From, To>();
  return (from: From) => {
    if (!built.has(from)) built.set(from, build(from));
    return built.get(from) as To;
  };
}

export const textOf = cached((graph: Graph) => JSON.stringify(toDocument(graph)));
export const byId = cached((nodes: Card[]) => new Map(nodes.map((node) => [node.id, node])));
export const byTarget = cached((edges: Wire[]) => Map.groupBy(edges, (edge) => edge.target));
export const bySource = cached((edges: Wire[]) => Map.groupBy(edges, (edge) => edge.source));
