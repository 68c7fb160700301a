/** The changes that a person can make to the canvas. */

import type { XYPosition } from "@xyflow/react";
import { byId, card, CARD_WIDTH, freeName, type Card, type Graph } from "./document";
import { edit, useEditor } from "./store";

export function unselected<T extends { selected?: boolean }>(items: T[]): T[] {
  return items.map((item) => (item.selected ? { ...item, selected: false } : item));
}

const GAP = 40;

/** The first place where a new card covers no other, in rows from `corner` that end before `right`. */
export function freePlace(corner: XYPosition, right: number, height: number): XYPosition {
  const { nodes } = useEditor.getState();
  const covers = (place: XYPosition, { position, measured }: Card) =>
    Math.abs(position.x - place.x) < CARD_WIDTH + GAP / 2 &&
    place.y < position.y + (measured?.height ?? height) + GAP &&
    position.y < place.y + height + GAP;
  const place = { ...corner };
  while (nodes.some((node) => covers(place, node))) {
    place.x += CARD_WIDTH + GAP * 1.5;
    if (place.x + CARD_WIDTH > right) Object.assign(place, { x: corner.x, y: place.y + GAP / 2 });
  }
  return place;
}

export function addNode(type: string, { x, y }: XYPosition): string {
  const snake = type.replace(/(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])/g, "_").toLowerCase();
  const id = freeName(snake, byId(useEditor.getState().nodes));
  edit(({ nodes, edges }) => ({
    nodes: [...unselected(nodes), { ...card(id, type, {}, x, y), selected: true }],
    edges: unselected(edges),
  }));
  return id;
}

/** `undefined` takes the input out, so that a file holds only what was set. */
export function setInput(id: string, port: string, value: unknown) {
  const changed = (node: Card) => {
    const entries = Object.entries({ ...node.data.inputs, [port]: value });
    const inputs = Object.fromEntries(entries.filter((entry) => entry[1] !== undefined));
    return { ...node, data: { ...node.data, inputs } };
  };
  edit(
    ({ nodes }) => ({ nodes: nodes.map((node) => (node.id === id ? changed(node) : node)) }),
    `${id}.${port}`,
  );
}

/** Returns why the name will not do, if it will not. */
export function renameNode(id: string, name: string): string | undefined {
  if (name === id) return;
  if (!/^[^/#\p{C}]{1,100}$/u.test(name)) return "Use 1 to 100 characters, without / or #.";
  if (byId(useEditor.getState().nodes).has(name)) return `Another node is called ${name}.`;
  const renamed = (other: string) => (other === id ? name : other);
  edit(({ nodes, edges }) => ({
    nodes: nodes.map((node) => (node.id === id ? { ...node, id: name, ariaLabel: `Node ${name}` } : node)),
    edges: edges.map((edge) => ({ ...edge, source: renamed(edge.source), target: renamed(edge.target) })),
  }));
}

export function hasSelection({ nodes, edges }: Graph): boolean {
  return nodes.some((node) => node.selected) || edges.some((edge) => edge.selected);
}

export function deleteSelection() {
  if (!hasSelection(useEditor.getState())) return;
  edit(({ nodes, edges }) => {
    const gone = new Set(nodes.filter((node) => node.selected).map((node) => node.id));
    return {
      nodes: nodes.filter((node) => !node.selected),
      edges: edges.filter((edge) => !edge.selected && !gone.has(edge.source) && !gone.has(edge.target)),
    };
  });
}

export function selectAll() {
  useEditor.setState(({ nodes }) => ({ nodes: nodes.map((node) => ({ ...node, selected: true })) }));
}

/** Edges that name a node which does not exist. They cannot be drawn, and so cannot be selected. */
export function looseEdges({ nodes, edges }: Graph) {
  return edges.filter((edge) => !byId(nodes).has(edge.source) || !byId(nodes).has(edge.target));
}

export function removeEdges(ids: string[]) {
  edit(({ edges }) => ({ edges: edges.filter((edge) => !ids.includes(edge.id)) }));
}
