import { useUpdateNodeInternals, type NodeProps } from "@xyflow/react";
import { memo, useEffect, useRef, useState } from "react";
import { useShallow } from "zustand/react/shallow";
import { findPort, nodeType, unknownPort, type Port } from "../../api/catalog";
import { askText } from "../../ui/dialogs";
import { duration } from "../../ui/format";
import { Status } from "../../ui/Status";
import { useChecks } from "../checks";
import { byId, bySource, byTarget, type Card } from "../document";
import { renameNode } from "../edits";
import { staleNodes } from "../progress";
import { useRun } from "../run";
import { useEditor } from "../store";
import { inputKey, InputRow } from "./InputRow";
import { Badge, isMinor } from "./looks";
import { NodeResult } from "./NodeResult";
import { ProviderTrial } from "./ProviderTrial";
import { Socket } from "./Socket";

function withUnknown(ports: Port[] = [], used: string[]): Port[] {
  return [...ports, ...[...new Set(used)].filter((name) => !findPort(ports, name)).map(unknownPort)];
}

async function rename(id: string, name = id, problem?: string) {
  const answer = await askText("Rename node", "Name", name, "Rename", problem);
  const refused = answer === undefined ? undefined : renameNode(id, answer);
  if (refused) await rename(id, answer, refused);
}

export const NodeCard = memo(function NodeCard({ id }: NodeProps<Card>) {
  // Not from the props, which arrive one render late: a field would lose its caret and any composition.
  const data = useEditor((editor) => byId(editor.nodes).get(id)?.data);
  const incoming = useEditor(useShallow((editor) => byTarget(editor.edges).get(id) ?? []));
  const used = useEditor(
    useShallow((editor) => (bySource(editor.edges).get(id) ?? []).map((e) => e.sourceHandle)),
  );
  const problems = useChecks(useShallow((checks) => checks.problems.filter(({ node }) => node === id)));
  const warnings = useChecks(useShallow((checks) => checks.warnings.filter(({ node }) => node === id)));
  const ranAs = useEditor((editor) => editor.ran?.nodes[data?.identity ?? ""]?.name ?? "");
  const state = useRun((run) => run.nodes.get(ranAs));
  const isStale = useEditor((editor) => staleNodes(editor).has(id));
  const [expanded, setExpanded] = useState(false);
  // A field that is emptied must not vanish under the caret.
  const [typedIn, setTypedIn] = useState("");

  if (!data) return null;

  const type = nodeType(data.type);
  const inputs = withUnknown(type?.inputs, [
    ...Object.keys(data.inputs),
    ...incoming.map((e) => e.targetHandle),
  ]);
  const rows = inputs.map((port) => ({
    port,
    feeds: incoming.filter((edge) => edge.targetHandle === port.name),
    problems: problems.filter((problem) => findPort([port], problem.port)).map(({ message }) => message),
    warnings: warnings.filter((warning) => findPort([port], warning.port)).map(({ message }) => message),
  }));
  const main = rows.filter(
    ({ port, feeds, problems }) =>
      !type ||
      !isMinor(type, port, data.inputs) ||
      inputKey(port, data) ||
      feeds.length ||
      problems.length ||
      typedIn === port.name,
  );
  const general = problems.filter((problem) => !findPort(inputs, problem.port)).map(({ message }) => message);
  const ran = isStale && state && ["completed", "skipped"].includes(state.status) ? "stale" : state?.status;
  const status = problems.length || !type ? "failed" : (ran ?? "");

  return (
    <div className={`card ${status}`}>
      <header title={type?.description}>
        <Badge category={type?.category ?? ""} />
        <div className="clipped">
          <button className="title" aria-label={`Rename ${id}`} title="Rename" onClick={() => rename(id)}>
            {id}
          </button>
          <div className="kind clipped">{data.type}</div>
        </div>
        {ran && (
          <Status status={ran} detail={ran === "completed" ? duration(state?.seconds ?? 0) : undefined} />
        )}
      </header>
      <div className="ports">
        {withUnknown(type?.outputs, used).map((port) => (
          <div key={port.name} className="row output">
            <Socket node={id} port={port} side="output" connected={used.includes(port.name)} />
          </div>
        ))}
        {(expanded ? rows : main).map((row) => (
          <InputRow
            key={row.port.name}
            node={id}
            data={data}
            onInput={() => setTypedIn(row.port.name)}
            {...row}
          />
        ))}
        {main.length < rows.length && (
          <button
            className="more quiet nodrag"
            aria-expanded={expanded}
            onClick={() => setExpanded(!expanded)}
          >
            {expanded ? "Fewer inputs" : `${rows.length - main.length} more`}
          </button>
        )}
        {data.type === "Agent" && <ProviderTrial id={id} inputs={data.inputs} feeds={incoming} />}
      </div>
      <Remeasure id={id} layout={`${data.type} ${expanded} ${main.map(({ port }) => port.name)}`} />
      <NodeResult
        type={type}
        ranAs={ranAs}
        isStale={isStale}
        problems={
          type || general.length ? general : ["This type is unknown. If it is yours, start with --nodes."]
        }
      />
    </div>
  );
});

/** React Flow notices a card's size changing, but not its ports changing places within the same size. */
function Remeasure({ id, layout }: { id: string; layout: string }) {
  const remeasure = useUpdateNodeInternals();
  const measured = useRef(layout);
  useEffect(() => {
    if (measured.current !== layout) remeasure(id);
    measured.current = layout;
  }, [id, layout, remeasure]);
  return null;
}
