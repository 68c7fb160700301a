import { useEffect, useState } from "react";
import { useCatalog } from "../api/catalog";
import { report } from "../ui/toast";
import { listFiles, openExample, openFile } from "./files";

const FILES_SHOWN = 9;

/** Lies over an empty canvas, and lets a dragged node through. */
export function Welcome() {
  const examples = useCatalog((catalog) => catalog.examples);
  const [files, setFiles] = useState<string[]>([]);
  useEffect(() => void listFiles().then(setFiles, report), []);
  return (
    <div className="welcome">
      <div className="blank">
        <h2>Build a workflow</h2>
        <p>Drag a node here from the left, then drag from one port to another.</p>
        {files.length > 0 && <h3 className="caption">In this folder</h3>}
        <div className="tiles">
          {files.slice(0, FILES_SHOWN).map((path) => (
            <button key={path} onClick={() => openFile(path).catch(report)}>
              {path}
            </button>
          ))}
        </div>
        <h3 className="caption">Or start from an example</h3>
        <div className="tiles">
          {examples.map(({ id, name, description }) => (
            <button key={id} onClick={() => openExample(id).catch(report)}>
              {name}
              <span className="muted">{description}</span>
            </button>
          ))}
        </div>
      </div>
    </div>
  );
}
