import { Panel, useReactFlow } from "@xyflow/react";
import { Minus, Plus, Scan } from "lucide-react";
import { useEffect } from "react";
import { IconButton } from "../ui/IconButton";
import { useEditor } from "./store";

export const FRAMING = { maxZoom: 1, padding: { x: "32px", top: "24px", bottom: "60px" } } as const;

/** It also frames each workflow as it is opened. */
export function ZoomButtons({ opened }: { opened: number }) {
  const { fitView, setViewport, zoomIn, zoomOut } = useReactFlow();
  useEffect(() => {
    if (useEditor.getState().nodes.length) void fitView(FRAMING);
    else void setViewport({ x: 0, y: 0, zoom: 1 });
  }, [opened, fitView, setViewport]);
  return (
    <Panel position="bottom-left" className="zoom">
      <IconButton icon={Minus} label="Zoom out" onClick={() => zoomOut()} />
      <IconButton icon={Plus} label="Zoom in" onClick={() => zoomIn()} />
      <IconButton icon={Scan} label="Show everything" onClick={() => fitView(FRAMING)} />
    </Panel>
  );
}
