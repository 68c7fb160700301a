import { ReactFlowProvider } from "@xyflow/react";
import { useEffect } from "react";
import { Canvas } from "./Canvas";
import { textOf } from "./document";
import { Notices } from "./Notices";
import { Palette } from "./Palette";
import { check, useRun } from "./run";
import { useShortcuts } from "./shortcuts";
import { useEditor } from "./store";
import { Toolbar } from "./Toolbar";
import { Welcome } from "./Welcome";

const RECHECK_MS = 300;

/** A workflow in the making is not nagged. Once problems are shown, they go as they are mended. */
function Recheck() {
  const text = useEditor(textOf);
  const hasProblems = useRun((view) => view.problems.length > 0);
  useEffect(() => {
    if (!hasProblems) return;
    const timer = setTimeout(() => check().catch(() => {}), RECHECK_MS);
    return () => clearTimeout(timer);
  }, [text, hasProblems]);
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
