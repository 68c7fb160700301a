/** The workflow being edited, and its history. */

import { create } from "zustand";
import { EMPTY, textOf, toDocument, toGraph, type Document, type Graph } from "./document";

const MAX_UNDO = 200;

export interface OpenFile {
  path: string;
  revision: string;
  /** Saving drops them. */
  comments: boolean;
}

/** The canvas's latest run, and its nodes as they were then. */
export interface Ran {
  session: string;
  /** By identity. */
  nodes: Record<string, { name: string; setup: string }>;
}

export interface Editor extends Graph {
  ran: Ran | null;
  past: Graph[];
  future: Graph[];
  /** Edits in a row with the same label, such as typing in one field, are undone as one. */
  lastEdit: string;
  file: OpenFile | null;
  /** The text of the workflow as it was opened or last saved. */
  saved: string;
  /** Counts the workflows opened, so that the canvas knows when to frame a new one. */
  opened: number;
}

export const useEditor = create<Editor>(() => ({
  ...toGraph(EMPTY),
  past: [],
  future: [],
  lastEdit: "",
  ran: null,
  file: null,
  saved: JSON.stringify(EMPTY),
  opened: 0,
}));

const graphOf = ({ name, description, nodes, edges }: Graph): Graph => ({ name, description, nodes, edges });
export const currentDocument = () => toDocument(useEditor.getState());
export const isDirty = (editor = useEditor.getState()) => textOf(editor) !== editor.saved;

export function edit(change: (graph: Graph) => Partial<Graph>, label = "") {
  useEditor.setState((editor) => {
    const continues = label && label === editor.lastEdit;
    const past = continues ? editor.past : [...editor.past.slice(1 - MAX_UNDO), graphOf(editor)];
    return { ...change(editor), past, future: [], lastEdit: label };
  });
}

export const endEdit = () => useEditor.setState({ lastEdit: "" });

function travel(from: "past" | "future", to: "past" | "future") {
  useEditor.setState((editor) => {
    const graph = editor[from].at(-1);
    const stacks = { [from]: editor[from].slice(0, -1), [to]: [...editor[to], graphOf(editor)] };
    return graph ? { ...graph, ...stacks, lastEdit: "" } : editor;
  });
}

export const undo = () => travel("past", "future");
export const redo = () => travel("future", "past");

/** What a draft holds beyond the file's content. */
export interface Kept {
  saved: string;
  ran: Ran | null;
  identities: string[];
}

export function load(document: Document, file: OpenFile | null, kept?: Kept) {
  const graph = toGraph(document);
  graph.nodes.forEach(({ data }, at) => (data.identity = kept?.identities?.[at] ?? data.identity));
  useEditor.setState(({ opened }) => ({
    ...graph,
    past: [],
    future: [],
    lastEdit: "",
    file,
    ran: kept?.ran ?? null,
    saved: kept?.saved ?? textOf(graph),
    opened: opened + 1,
  }));
}
