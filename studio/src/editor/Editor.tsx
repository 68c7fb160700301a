import { ReactFlowProvider } from "@xyflow/react";
import { useEffect } from "react";
import { Canvas } from "./Canvas";
import { check } from "./checks";
import { textOf } from "./document";
import { Notices } from "./Notices";
import { Palette } from "./Palette";
import { useShortcuts } from "./shortcuts";
import { useEditor } from "./store";
import { Toolbar } from "./Toolbar";
import { Welcome } from "./Welcome";

const RECHECK_MS = 300;

function Recheck() {
  const text = useEditor(textOf);
  useEffect(() => {
    const timer = setTimeout(() => check({ quietly: true }).catch(() => {}), RECHECK_MS);
    return () => clearTimeout(timer);
  }, [text]);
  return null;
}

/** It stays laid out behind the other view, so that the canvas keeps its measurements. */
export function Editor({ active }: { active: boolean }) {
  const isEmpty = useEditor((editor) => !editor.nodes.length);
  useShortcuts(active);
  return (
    <ReactFlowProvider>
      <div className="editor" inert={!active} aria-hidden={!active}>
        <Palette />
        <div className="bench">
          <Toolbar />
          <Notices />
          <div className="stage">
            <Canvas />
            {isEmpty && <Welcome />}
          </div>
        </div>
      </div>
      <Recheck />
    </ReactFlowProvider>
  );
}
