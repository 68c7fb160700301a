import {
  Background,
  ReactFlow,
  useReactFlow,
  type Connection,
  type Edge,
  type EdgeChangeset,
  type NodeChangeset,
  type OnConnectEnd,
} from "@xyflow/react";
import { useMemo, type DragEvent, type FocusEvent } from "react";
import { nodeType } from "../api/catalog";
import { toast } from "../ui/toast";
import { portColour } from "./card/looks";
import { NodeCard } from "./card/NodeCard";
import { connect, portAt, refusal } from "./connections";
import { CARD_WIDTH, endsOf, type Card, type Wire } from "./document";
import { addNode } from "./edits";
import { DRAG_TYPE } from "./Palette";
import { isBusy, useRun } from "./run";
import { edit, endEdit, useEditor } from "./store";
import { useResultsInView } from "./useResultsInView";
import { ZoomButtons } from "./ZoomButtons";

// The editor has its own keys, which know of input methods and of undo.
const SETTINGS = {
  nodeTypes: { card: NodeCard },
  connectOnClick: false,
  deleteKeyCode: null,
  panActivationKeyCode: null,
  zoomOnDoubleClick: false,
  minZoom: 0.15,
  maxZoom: 1.6,
};

/** Selecting and measuring are not edits. Moving is. */
function onNodesChange(changes: NodeChangeset<Card>) {
  const before = useEditor.getState().nodes;
  const nodes = changes.applyTo(before);
  const moved = nodes.some(
    ({ position: { x, y } }, at) => x !== before[at]?.position.x || y !== before[at].position.y,
  );
  if (moved) edit(() => ({ nodes }), "move");
  else useEditor.setState({ nodes });
}

function onEdgesChange(changes: EdgeChangeset<Wire>) {
  useEditor.setState(({ edges }) => ({ edges: changes.applyTo(edges) }));
}

const isValidConnection = (connection: Connection | Edge) =>
  !refusal(useEditor.getState(), ...endsOf(connection));
const onConnect = (connection: Connection) => connect(...endsOf(connection));

const explainRefusal: OnConnectEnd = (_event, { isValid, fromHandle: from, toHandle: to }) => {
  if (isValid || !from || !to || (from.nodeId === to.nodeId && from.id === to.id && from.type === to.type))
    return;
  if (from.type === to.type)
    return toast("Connect an output, on a node's right, to an input, on a node's left.");
  const [source, target] = from.type === "source" ? [from, to] : [to, from];
  const end = ({ nodeId, id }: typeof from) => ({ node: nodeId, port: id ?? "" });
  toast(refusal(useEditor.getState(), end(source), end(target)));
};

const HANDLERS = {
  onNodesChange,
  onEdgesChange,
  isValidConnection,
  onConnect,
  onConnectEnd: explainRefusal,
  onNodeDragStart: endEdit,
  onNodeDragStop: endEdit,
};

export function Canvas() {
  const nodes = useEditor((editor) => editor.nodes);
  const wires = useEditor((editor) => editor.edges);
  const opened = useEditor((editor) => editor.opened);
  const busy = useRun(isBusy);
  const flow = useReactFlow();
  useResultsInView();
  const edges = useMemo(
    () =>
      wires.map((edge) => ({
        ...edge,
        ariaLabel: `Edge from ${edge.source}.${edge.sourceHandle} to ${edge.target}.${edge.targetHandle}`,
        style: { color: portColour(portAt(useEditor.getState(), endsOf(edge)[0], "outputs")?.type) },
      })),
    [wires],
  );

  /** React Flow brings a focused node into view, but not a port or field that Tab reaches. */
  function reveal({ target, currentTarget }: FocusEvent) {
    if (!target.matches(".card :focus-visible")) return;
    currentTarget.scrollTo(0, 0);
    const [box, view] = [target.getBoundingClientRect(), currentTarget.getBoundingClientRect()];
    if (box.right > view.left && box.left < view.right && box.bottom > view.top && box.top < view.bottom)
      return;
    const { x, y } = flow.screenToFlowPosition({ x: box.x, y: box.y });
    void flow.setCenter(x, y, { zoom: flow.getZoom() });
  }

  function onDrop(event: DragEvent) {
    const type = event.dataTransfer.getData(DRAG_TYPE);
    if (!nodeType(type)) return;
    const { x, y } = flow.screenToFlowPosition({ x: event.clientX, y: event.clientY });
    addNode(type, { x: x - CARD_WIDTH / 2, y: y - 20 });
  }

  return (
    <ReactFlow<Card, Wire>
      aria-label="Canvas"
      aria-busy={busy}
      nodes={nodes}
      edges={edges}
      {...HANDLERS}
      {...SETTINGS}
      onDragOver={(event) => event.dataTransfer.types.includes(DRAG_TYPE) && event.preventDefault()}
      onDrop={onDrop}
      onFocus={reveal}
    >
      <Background gap={20} />
      <ZoomButtons opened={opened} />
    </ReactFlow>
  );
}
