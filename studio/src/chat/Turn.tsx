import { ChevronRight } from "lucide-react";
import { memo, useState } from "react";
import type { RunSteps } from "../journal/runs";
import type { Step } from "../journal/step";
import { Attached, Outcome, Sources, StepDetails } from "../journal/StepDetails";
import { gist } from "../ui/format";
import { Markdown } from "../ui/Markdown";

/** One prompt, and all that came of it. */
export const Turn = memo(function Turn({ session, run }: { session: string; run: RunSteps }) {
  return (
    <>
      {drawSteps(session, run.steps)}
      {run.detail && <p className="problem">{run.detail}</p>}
    </>
  );
});

const drawSteps = (session: string, steps: Step[]) =>
  steps.map((step) => step.isMinor || <Said key={step.key} session={session} step={step} />);

function Said({ session, step }: { session: string; step: Step }) {
  switch (step.kind) {
    case "prompt":
      return (
        <>
          <Attached media={step.media} />
          {step.text && <p className="bubble">{step.text}</p>}
        </>
      );
    case "attachment":
      return <Attached media={[{ name: step.title, mime: "" }]} />;
    case "reply":
      return (
        <>
          <Reply text={step.text} reasoning={step.reasoning} />
          <Sources sources={step.sources} />
        </>
      );
    case "note":
      return <p className="muted">{step.title}</p>;
    default:
      return <Call session={session} step={step} />;
  }
}

export function Reply({ text, reasoning }: { text?: string; reasoning?: string }) {
  return (
    <>
      {reasoning && (
        <details className="muted">
          <summary>Reasoning</summary>
          <Markdown text={reasoning} />
        </details>
      )}
      {text && <Markdown text={text} />}
    </>
  );
}

function Call({ session, step }: { session: string; step: Step }) {
  const [open, setOpen] = useState(false);
  return (
    <details className="call" onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>
        <ChevronRight />
        <span className="name clipped">{step.title}</span>
        <span className="muted clipped">{gist(step.args)}</span>
        <Outcome step={step} />
      </summary>
      {open && <StepDetails session={session} step={step} drawSteps={drawSteps} />}
    </details>
  );
}
