/** How the built-in nodes are best drawn. A node that is not named here gets the plain treatment. */

import { Blocks, Bot, Braces, Eye, ListTree, Split, TextCursorInput, Wrench } from "lucide-react";
import type { NodeType, Port } from "../../api/catalog";
import type { Inputs } from "../document";

const CATEGORIES = new Map([
  ["Agents", { Icon: Bot, colour: "accent" }],
  ["Input", { Icon: TextCursorInput, colour: "blue" }],
  ["Output", { Icon: Eye, colour: "good" }],
  ["Data", { Icon: Braces, colour: "warn" }],
  ["Schema", { Icon: ListTree, colour: "violet" }],
  ["Logic", { Icon: Split, colour: "muted" }],
  ["Tools", { Icon: Wrench, colour: "rose" }],
]);

const PORT_COLOURS = new Map(
  Object.entries({
    accent: ["agent", "ruleset"],
    blue: ["text", "integer", "number", "boolean"],
    warn: ["object", "context", "list"],
    violet: ["schema", "field"],
    rose: ["tools"],
  }).flatMap(([colour, types]) => types.map((type) => [type, colour])),
);

export const portColour = (type = "") => `var(--${PORT_COLOURS.get(type) ?? "muted"})`;

/** Users' own categories come first. */
export const categoryRank = (category: string) => [...CATEGORIES.keys()].indexOf(category);

export function Badge({ category }: { category: string }) {
  const { Icon, colour } = CATEGORIES.get(category) ?? { Icon: Blocks, colour: "ink" };
  return (
    <span className="badge" style={{ color: `var(--${colour})` }}>
      <Icon />
    </span>
  );
}

/** Whether an input that is neither set nor connected waits behind "more". */
export function isMinor(type: NodeType, port: Port, inputs: Inputs): boolean {
  switch (`${type.name}.${port.name}`) {
    case "Agent.base_url":
    case "Agent.api_key_env":
      return inputs.provider !== "custom";
    case "SchemaField.list_type":
      return inputs.type !== "list";
    case "SchemaField.fields":
      return inputs.type !== "nested" && inputs.list_type !== "nested";
    case "MCPTools.url":
      return false;
    case "Agent.stream":
    case "Agent.max_tokens":
    case "Agent.temperature":
    case "Agent.reasoning_effort":
    case "Agent.max_steps":
    case "SchemaField.description":
    case "SchemaField.required":
      return true;
  }
  return type.category === "Tools" && !port.required && port !== type.inputs[0] && port.name !== "approval";
}

/** Whether an input is worth typing into, as against only connecting. */
export function takesTyping(type: string, port: Port): boolean {
  if (["Display", "Collect", "FirstValue"].includes(type) || ["agent", "field"].includes(port.type))
    return false;
  if (port.type === "object") return !port.many;
  return port.type === "any" || Object.keys(port.schema).length > 0;
}

/** The outputs whose values a card shows after a run. The others only repeat what was typed. */
export function shownOutputs(type: NodeType | undefined): Port[] {
  const repeats = ["agent", "field", "tools", "ruleset"];
  return type && type.category !== "Input" ? type.outputs.filter((port) => !repeats.includes(port.type)) : [];
}
