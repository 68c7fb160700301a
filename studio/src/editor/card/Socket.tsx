import { Handle, Position, useConnection } from "@xyflow/react";
import { nodeType, type Port } from "../../api/catalog";
import { show } from "../../ui/dialogs";
import { Picker, type Choice } from "../../ui/Picker";
import { connect, refusal } from "../connections";
import { endsOf, isSameEnd, type End } from "../document";
import { removeEdges } from "../edits";
import { useEditor } from "../store";
import { Badge, portColour } from "./looks";

interface Props {
  node: string;
  port: Port;
  side: "input" | "output";
  connected: boolean;
}

/** A port's dot, to drag from, and its name, which offers the same connections as a list. */
export function Socket({ node, port, side, connected }: Props) {
  const type = side === "input" ? "target" : "source";
  const here = { node, port: port.name };
  const from = useConnection((connection) => connection.fromHandle);
  let fit = "";
  if (from && !(from.type === type && from.nodeId === node && from.id === port.name)) {
    const ends = ordered(side, here, { node: from.nodeId, port: from.id ?? "" });
    fit = from.type === type || refusal(useEditor.getState(), ...ends) ? "refuses" : "accepts";
  }
  return (
    <>
      <Handle
        id={port.name}
        type={type}
        position={side === "input" ? Position.Left : Position.Right}
        className={`${fit} ${connected ? "connected" : ""}`}
        style={{ color: portColour(port.type) }}
      />
      <button
        className={`port nodrag ${fit}`}
        aria-label={`Connect ${side} ${port.name}`}
        title={`${port.name}: ${port.type}${port.many ? ", one or more" : ""}\n${port.description}`.trim()}
        onClick={() => offerConnections(side, here)}
      >
        {port.name}
      </button>
    </>
  );
}

const ordered = (side: Props["side"], here: End, there: End): [End, End] =>
  side === "input" ? [there, here] : [here, there];

async function offerConnections(side: Props["side"], here: End) {
  const graph = useEditor.getState();
  const actions: (Choice & { act: () => void })[] = [];
  for (const edge of graph.edges) {
    const [near, far] = ordered(side, ...endsOf(edge));
    if (!isSameEnd(near, here)) continue;
    const label = `Disconnect ${far.node}.${far.port}`;
    actions.push({ id: edge.id, label, group: "Connected", act: () => removeEdges([edge.id]) });
  }
  for (const node of graph.nodes) {
    const type = nodeType(node.data.type);
    for (const port of type?.[side === "input" ? "outputs" : "inputs"] ?? []) {
      const ends = ordered(side, here, { node: node.id, port: port.name });
      if (refusal(graph, ...ends)) continue;
      const label = `${node.id}.${port.name}`;
      const icon = <Badge category={type?.category ?? ""} />;
      actions.push({
        id: label,
        label,
        icon,
        detail: port.type,
        group: "Ports that fit",
        act: () => connect(...ends),
      });
    }
  }
  const picked = await show<string>(`Connect ${here.node}.${here.port}`, (answer) => (
    <Picker
      label="Search ports"
      choices={actions}
      empty="No port on the canvas fits this one."
      onPick={answer}
    />
  ));
  actions.find(({ id }) => id === picked)?.act();
}
