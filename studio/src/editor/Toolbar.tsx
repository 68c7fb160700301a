import { Copy, FilePlus2, FolderOpen, Play, Redo2, Save, SaveAll, Square, Trash2, Undo2 } from "lucide-react";
import { useReactFlow } from "@xyflow/react";
import { Tokens } from "../journal/Tokens";
import { showTimeline } from "../layout";
import { count } from "../ui/format";
import { IconButton } from "../ui/IconButton";
import { MOD } from "../ui/keys";
import { Status } from "../ui/Status";
import { report } from "../ui/toast";
import { useChecks } from "./checks";
import { duplicateSelection } from "./clipboard";
import { editDetails } from "./details";
import { deleteSelection, hasSelection } from "./edits";
import { browse, newFile, save, saveAs } from "./files";
import { staleNodes } from "./progress";
import { isBusy, start, stop, useRun } from "./run";
import { isDirty, redo, undo, useEditor } from "./store";

export function Toolbar() {
  const title = useEditor((editor) => editor.file?.path ?? (editor.name || "Untitled"));
  const dirty = useEditor(isDirty);
  const canUndo = useEditor((editor) => editor.past.length > 0);
  const canRedo = useEditor((editor) => editor.future.length > 0);
  const canRun = useEditor((editor) => editor.nodes.length > 0);
  const selected = useEditor(hasSelection);
  const busy = useRun(isBusy);
  return (
    <div className="toolbar">
      <button className="quiet name" title="Name and description" onClick={editDetails}>
        <span className="clipped">{title}</span>
      </button>
      {dirty && <span className="chip">Unsaved</span>}
      <span className="rule" />
      <IconButton icon={FilePlus2} label="New" onClick={() => newFile().catch(report)} />
      <IconButton
        icon={FolderOpen}
        label="Open"
        shortcut={`${MOD}O`}
        onClick={() => browse().catch(report)}
      />
      <IconButton icon={Save} label="Save" shortcut={`${MOD}S`} onClick={() => save().catch(report)} />
      <IconButton
        icon={SaveAll}
        label="Save as"
        shortcut={`${MOD}Shift+S`}
        onClick={() => saveAs().catch(report)}
      />
      <span className="rule" />
      <IconButton icon={Undo2} label="Undo" shortcut={`${MOD}Z`} disabled={!canUndo} onClick={undo} />
      <IconButton icon={Redo2} label="Redo" shortcut={`${MOD}Shift+Z`} disabled={!canRedo} onClick={redo} />
      <IconButton
        icon={Copy}
        label="Duplicate"
        shortcut={`${MOD}D`}
        disabled={!selected}
        onClick={duplicateSelection}
      />
      <IconButton
        icon={Trash2}
        label="Delete"
        shortcut="Delete"
        disabled={!selected}
        onClick={deleteSelection}
      />
      <div className="ending">
        <Outcome />
        <button
          className={busy ? "go" : "go primary"}
          title={busy ? undefined : `${MOD}Enter`}
          disabled={!busy && !canRun}
          onClick={() => (busy ? stop() : start()).catch(report)}
        >
          {busy ? <Square /> : <Play />}
          {busy ? "Stop" : "Run"}
        </button>
      </div>
    </div>
  );
}

function Outcome() {
  const [busy, run] = [useRun(isBusy), useRun((view) => view.run)];
  const problems = useChecks((checks) => checks.problems);
  const isStale = useEditor((editor) => staleNodes(editor).size > 0);
  const { fitView } = useReactFlow();
  if (problems.length) {
    const nodes = problems.map(({ node }) => ({ id: node }));
    return (
      <button className="quiet" title="Show where" onClick={() => fitView({ nodes, maxZoom: 1 })}>
        <Status status="failed" detail={count(problems.length, "problem")} />
      </button>
    );
  }
  if (busy || !run) return null;
  return (
    <button className="quiet outcome" title="Show the timeline" onClick={() => showTimeline(run.session)}>
      <Status status={isStale && run.status === "completed" ? "stale" : run.status} />
      <Tokens usage={run.usage} />
    </button>
  );
}
