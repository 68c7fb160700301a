/** Copied nodes are JSON text, so they can be pasted into another tab. */

import { parseJson } from "../api/json";
import { byId, card, endsOf, freeName, toDocument, toGraph, wire, type Document, type End } from "./document";
import { unselected } from "./edits";
import { edit, useEditor } from "./store";

const OFFSET = 40;

/** The selected nodes and the edges between them. */
export function copySelection(): string {
  const editor = useEditor.getState();
  const nodes = editor.nodes.filter((node) => node.selected);
  const edges = editor.edges.filter((edge) => byId(nodes).has(edge.source) && byId(nodes).has(edge.target));
  return nodes.length ? JSON.stringify({ ferrule: 1, ...toDocument({ ...editor, nodes, edges }) }) : "";
}

function read(text: string) {
  try {
    const data = parseJson(text) as Document & { ferrule?: number };
    const isWhole = data.nodes.every(
      ({ id, type, inputs }) =>
        typeof id === "string" && typeof type === "string" && inputs instanceof Object,
    );
    return data.ferrule === 1 && isWhole ? toGraph(data) : undefined;
  } catch {
    return undefined;
  }
}

/** Other text is ignored. */
export function paste(text: string) {
  const copy = read(text);
  const first = copy?.nodes[0]?.position;
  if (!copy || !first) return;
  edit(({ nodes, edges }) => {
    let shift = 0;
    const isTaken = () =>
      nodes.some(({ position: at }) => Math.hypot(at.x - first.x - shift, at.y - first.y - shift) < 2);
    while (isTaken()) shift += OFFSET;
    const taken = new Set(byId(nodes).keys());
    const names = new Map<string, string>();
    const cards = copy.nodes.map(({ id, data, position }) => {
      const name = freeName(id, taken);
      taken.add(name);
      names.set(id, name);
      return {
        ...card(name, data.type, data.inputs, position.x + shift, position.y + shift),
        selected: true,
      };
    });
    const renamed = ({ node, port }: End) => ({ node: names.get(node) ?? node, port });
    const wires = copy.edges.map(endsOf).map(([from, to]) => wire(renamed(from), renamed(to)));
    return { nodes: [...unselected(nodes), ...cards], edges: [...unselected(edges), ...wires] };
  });
}

export const duplicateSelection = () => paste(copySelection());
