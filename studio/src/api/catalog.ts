/** What the server says there is to draw: node types, providers, examples and the chat's agent. */

import { create } from "zustand";

export interface Port {
  name: string;
  type: string;
  description: string;
  schema: { type?: string };
  default: unknown;
  required: boolean;
  many: boolean;
  choices: unknown[];
  multiline: boolean;
  aliases: string[];
}

export interface NodeType {
  name: string;
  category: string;
  description: string;
  inputs: Port[];
  outputs: Port[];
}

export interface Catalog {
  folder: string;
  types: NodeType[];
  /** For each type of input, the types of output that may feed it. */
  accepts: Record<string, string[]>;
  providers: { name: string; missing: string }[];
  examples: { id: string; name: string; description: string }[];
  graphs: { name: string; inputs: string[] }[];
  chat: { model: string; tools: string[]; skills: { name: string; description: string }[] };
}

/** Filled in before anything is drawn, and fixed from then on. */
export const useCatalog = create<Catalog>(() => ({}) as Catalog);

export function nodeType(name: string): NodeType | undefined {
  return useCatalog.getState().types.find((type) => type.name === name);
}

export function findPort(ports: Port[] | undefined, name: string): Port | undefined {
  return ports?.find((port) => port.name === name) ?? ports?.find((port) => port.aliases.includes(name));
}

/** Stands in for a port that a file names and the registry lacks, so that its value and edges still show. */
export function unknownPort(name: string): Port {
  const blank = { schema: {}, default: null, choices: [], aliases: [], required: false, multiline: false };
  return { ...blank, name, type: "any", description: "This node has no such port.", many: false };
}
