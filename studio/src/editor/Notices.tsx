import { useEffect, useState } from "react";
import { Banner } from "../ui/Banner";
import { choose } from "../ui/dialogs";
import { count } from "../ui/format";
import { report } from "../ui/toast";
import { useChecks } from "./checks";
import { byId } from "./document";
import { looseEdges, removeEdges } from "./edits";
import { readFile, readRevision, saveAs } from "./files";
import { useRun } from "./run";
import { isDirty, useEditor, type OpenFile } from "./store";

const LOOK_EVERY_MS = 1500;

/** What is wrong and has no node to stand on. */
export function Notices() {
  const file = useEditor((editor) => editor.file);
  const loose = useEditor((editor) => looseEdges(editor).length);
  const problems = useChecks((checks) => checks.problems);
  const { run, nodes } = useRun();
  const general = problems.filter(({ node }) => !byId(useEditor.getState().nodes).has(node));
  const isOnANode = useEditor(({ nodes: cards, ran }) =>
    cards.some(({ data }) => nodes.get(ran?.nodes[data.identity]?.name ?? "")?.errors.length),
  );
  return (
    <>
      {file && <DiskNotice key={file.path + file.revision} file={file} />}
      {loose > 0 && (
        <Banner text={`The file has ${count(loose, "edge")} to a node that does not exist.`}>
          <button onClick={() => removeEdges(looseEdges(useEditor.getState()).map(({ id }) => id))}>
            Remove
          </button>
        </Banner>
      )}
      {general.length > 0 && (
        <Banner text={general.map(({ node, message }) => `${node} ${message}`.trim()).join("\n")} />
      )}
      {run?.error && !isOnANode && <Banner text={run.error} />}
    </>
  );
}

async function loadFromDisk(path: string) {
  const message = "Loading the file loses the changes that you have not saved.";
  if (!isDirty() || (await choose("Discard your changes?", message, { Discard: "danger" })))
    await readFile(path);
}

function DiskNotice({ file: { path, revision } }: { file: OpenFile }) {
  const [onDisk, setOnDisk] = useState<string | null>(revision);
  useEffect(() => {
    const timer = setInterval(
      () => document.hidden || readRevision(path).then(setOnDisk, () => {}),
      LOOK_EVERY_MS,
    );
    return () => clearInterval(timer);
  }, [path]);
  if (onDisk === revision) return null;
  return (
    <Banner text={`${path} ${onDisk ? "has changed on disk" : "is no longer on disk"}.`}>
      {onDisk && <button onClick={() => loadFromDisk(path).catch(report)}>Load it</button>}
      <button onClick={() => saveAs().catch(report)}>Save mine as…</button>
    </Banner>
  );
}
