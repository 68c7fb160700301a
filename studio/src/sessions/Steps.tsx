import {
  Box,
  Braces,
  GitFork,
  Info,
  Paperclip,
  ScrollText,
  Sparkles,
  Undo2,
  User,
  Wrench,
} from "lucide-react";
import { useState } from "react";
import type { Step } from "../journal/step";
import { Outcome, StepDetails } from "../journal/StepDetails";
import { Tokens } from "../journal/Tokens";
import { count, gist } from "../ui/format";
import { IconButton } from "../ui/IconButton";

const ICONS = {
  prompt: User,
  attachment: Paperclip,
  instructions: ScrollText,
  reply: Sparkles,
  call: Wrench,
  node: Box,
  state: Braces,
  note: Info,
};
const SHOWN_AT_A_TIME = 300;

/** Each takes the number of records to keep. A nested run is cut by way of the run around it, and has none. */
export interface Cuts {
  isLocked: boolean;
  fork: (at: number) => void;
  rewind: (to: number) => void;
}

export function Steps({ session, steps, cuts }: { session: string; steps: Step[]; cuts?: Cuts }) {
  const [shown, setShown] = useState(SHOWN_AT_A_TIME);
  return (
    <ol className="steps">
      {steps.slice(0, shown).map((step) => (
        <StepRow key={step.key} session={session} step={step} cuts={cuts} />
      ))}
      {steps.length > shown && (
        <li>
          <button className="quiet" onClick={() => setShown(shown + SHOWN_AT_A_TIME)}>
            {count(steps.length - shown, "more step")}
          </button>
        </li>
      )}
    </ol>
  );
}

const drawSteps = (session: string, steps: Step[]) => <Steps session={session} steps={steps} />;

function StepRow({ session, step, cuts }: { session: string; step: Step; cuts?: Cuts }) {
  const { kind, title, text, args, result, usage, media, work } = step;
  const [open, setOpen] = useState(false);
  const Icon = ICONS[kind];
  const changed = work?.files.size ?? 0;

  return (
    <li className={`step is-${kind}`} aria-label={title}>
      <button className="summary" aria-expanded={open} onClick={() => setOpen(!open)}>
        <span className="mark">
          <Icon />
        </span>
        <span className="name clipped">{title}</span>
        <span className="muted clipped spacer">{gist(text ?? args ?? result)}</span>
        {!!media?.length && <span className="chip">{count(media.length, "attachment")}</span>}
        {changed > 0 && <span className="chip">{count(changed, "file")} changed</span>}
        <Tokens usage={usage} />
        <Outcome step={step} />
      </button>
      {cuts && (
        <span className="cuts">
          <IconButton
            icon={GitFork}
            label="Fork from here"
            disabled={cuts.isLocked}
            onClick={() => cuts.fork(step.number)}
          />
          <IconButton
            icon={Undo2}
            label="Rewind to here"
            disabled={cuts.isLocked}
            onClick={() => cuts.rewind(step.number)}
          />
        </span>
      )}
      {open && <StepDetails session={session} step={step} drawSteps={drawSteps} />}
    </li>
  );
}
