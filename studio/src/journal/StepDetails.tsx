/** What a step shows when it is opened, in the chat and in the timeline. */

import { Paperclip } from "lucide-react";
import { useState, type ReactNode } from "react";
import { studioPath } from "../api/sessions";
import type { Media, Source } from "../api/types";
import { usePolled } from "../api/usePolled";
import { Passages } from "../ui/citations";
import { Code } from "../ui/Code";
import { Diff } from "../ui/Diff";
import { count, duration } from "../ui/format";
import { Link, Markdown } from "../ui/Markdown";
import { Status } from "../ui/Status";
import type { Step } from "./step";
import { useJournal } from "./useJournal";

const NESTED_AT_A_TIME = 10;

interface Props {
  session: string;
  step: Step;
  /** Draws the steps of a run nested in this one, as the view draws its own. */
  drawSteps: (session: string, steps: Step[]) => ReactNode;
}

export function StepDetails({ session, step, drawSteps }: Props) {
  const { kind, text, reasoning, args, result, work } = step;
  return (
    <div className="body">
      {reasoning && <Code label="Reasoning" value={reasoning} />}
      {text && (kind === "reply" ? <Markdown text={text} /> : <Code value={text} />)}
      {kind === "reply" && !text && <p className="muted">It wrote no text.</p>}
      <Sources sources={step.sources} />
      {args !== undefined && <Code {...asWritten(args)} />}
      {!!work?.decisions.length && <Code label="Decisions" value={work.decisions.join("\n")} />}
      {work?.position !== undefined && (
        <NestedRuns session={session} step={step} position={work.position} drawSteps={drawSteps} />
      )}
      {!!work?.kept.length && <Code label="Kept by once()" value={work.kept} />}
      {result !== undefined && <Code label="Result" value={result} />}
      <Attached media={step.media} />
      {!!work?.files.size && <Diffs key={step.number} session={session} call={work.id} />}
      {kind === "state" && <GraphState session={session} at={step.number} />}
    </div>
  );
}

/** A script or a command is far easier to read as it is than inside JSON. */
function asWritten(args: unknown) {
  const [only, ...others] = Object.entries(args ?? {});
  const isOneText = typeof only?.[1] === "string" && !others.length;
  return isOneText ? { label: only[0], value: only[1] } : { label: "Arguments", value: args };
}

/** A step that ran to an end has a duration, whether or not it went well. */
export function Outcome({ step: { status, seconds } }: { step: Step }) {
  const hasEnded = !status || ["completed", "failed"].includes(status);
  return (
    <>
      {status && <Status status={status} detail={status === "completed" ? "" : undefined} />}
      {hasEnded && seconds !== undefined && <span className="figure time">{duration(seconds)}</span>}
    </>
  );
}

export function Attached({ media = [] }: { media?: Media[] }) {
  return media.map(({ name, mime }, index) => (
    <span key={index} className="chip file">
      <Paperclip />
      <span className="clipped">{name || mime}</span>
    </span>
  ));
}

export function Sources({ sources = [] }: { sources?: Source[] }) {
  return sources.map(({ url, title }, index) => (
    <p key={index} className="clipped">
      <Link href={url}>{title || url}</Link>
    </p>
  ));
}

function NestedRuns({ session, step, position, drawSteps }: Props & { position: number }) {
  const isRunning = step.status === "running";
  const names =
    usePolled<string[]>(studioPath("nested", { session, position, at: step.number }), isRunning) ?? [];
  const [shown, setShown] = useState(NESTED_AT_A_TIME);
  return (
    <>
      {names.slice(0, shown).map((name) => (
        <NestedRun key={name} session={name} step={step} drawSteps={drawSteps} />
      ))}
      {names.length > shown && (
        <button className="quiet" onClick={() => setShown(shown + NESTED_AT_A_TIME)}>
          {count(names.length - shown, "more nested run")}
        </button>
      )}
    </>
  );
}

function NestedRun({ session, step, drawSteps }: Props) {
  const { runs, passages } = useJournal(session);
  const shownAbove = asWritten(step.args).value;
  const steps = runs.at(-1)?.steps.filter(({ kind, text }) => kind !== "prompt" || text !== shownAbove) ?? [];
  return <Passages value={passages}>{drawSteps(session, steps)}</Passages>;
}

function Diffs({ session, call }: { session: string; call: string }) {
  const diffs = usePolled<{ path: string; diff: string }[]>(studioPath("diffs", { session, call }), false);
  return diffs?.map(({ path, diff }, index) => <Diff key={index} label={path} text={diff} />);
}

function GraphState({ session, at }: { session: string; at: number }) {
  const state = usePolled<object | null>(studioPath("state", { session, at }), false);
  if (state !== null) return state && <Code value={state} />;
  return (
    <p className="muted">The graph's reducers decide its state. Start the studio with --graph to see it.</p>
  );
}
