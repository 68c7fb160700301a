import { useReactFlow } from "@xyflow/react";
import { useRef, useState } from "react";
import { findPort, nodeType } from "../../api/catalog";
import { request } from "../../api/client";
import { report } from "../../ui/toast";
import { acknowledge, examine } from "../checks";
import { EMPTY, type Inputs, type Wire } from "../document";
import { reveal } from "../useResultsInView";

const MODEL_PORTS = [
  "provider",
  "model",
  "base_url",
  "api_key_env",
  "max_tokens",
  "temperature",
  "reasoning_effort",
];

type Outcome = { success?: string; failure?: string };

/** Sends one short prompt with an Agent node's model settings. */
export function ProviderTrial({ id, inputs, feeds }: { id: string; inputs: Inputs; feeds: Wire[] }) {
  const [trial, setTrial] = useState<{ of: string; outcome?: Outcome }>();
  const flow = useReactFlow();
  const said = useRef<HTMLParagraphElement>(null);
  const ports = nodeType("Agent")?.inputs;
  const settings = Object.entries(inputs).filter(([name]) =>
    MODEL_PORTS.includes(findPort(ports, name)?.name ?? ""),
  );
  // What comes along an edge is known only in a run.
  const decidesModel = (port: string) => MODEL_PORTS.includes(port) || (port === "agent" && !inputs.provider);
  if (feeds.some(({ targetHandle }) => decidesModel(targetHandle))) return null;
  const of = JSON.stringify(settings);
  const current = trial?.of === of ? trial : undefined;

  async function run() {
    const node = { id, type: "Agent", inputs: { ...Object.fromEntries(settings), prompt: "Reply with OK." } };
    const body = { document: { ...EMPTY, nodes: [node] } };
    if (!(await acknowledge((await examine(body)).cautions))) return;
    setTrial({ of });
    const outcome = await request<Outcome>("POST", "/studio/trial", body).finally(() => setTrial(undefined));
    setTrial({ of, outcome });
    reveal(flow, () => (said.current ? [said.current] : []));
  }

  const isTesting = !!current && !current.outcome;
  const { success, failure } = current?.outcome ?? {};
  return (
    <>
      <button className="trial quiet nodrag" disabled={isTesting} onClick={() => run().catch(report)}>
        {isTesting ? "Testing…" : "Test the model"}
      </button>
      {(success || failure) && (
        <p ref={said} className={failure ? "tried problem" : "tried note"} role="status">
          {failure || success}
        </p>
      )}
    </>
  );
}
