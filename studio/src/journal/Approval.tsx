import { Hand } from "lucide-react";
import type { Decision, Pending } from "../api/types";
import { Diff } from "../ui/Diff";
import { asText } from "../ui/format";
import { useDeliberate } from "../ui/useDeliberate";
import { Question } from "./Question";

/** Any of the notes that stand where a text, a diff or one of its lines was shortened. */
const CLIPPED = /\[[^\]\n]{0,40}clipped/;
/** A call's later questions are numbered. */
const ASKED_AGAIN = /#\d+$/;

interface Props {
  pending: Pending;
  /** Among the questions on show. A card that moves may have come under the pointer. */
  place: number;
  onDecide: (id: string, decision: Decision) => Promise<unknown>;
}

export function Approval({ pending: { id, name, args, reason, preview }, place, onDecide }: Props) {
  const [isLocked, act] = useDeliberate(JSON.stringify([place, args, preview]));
  const decide = (decision: Decision) => act(() => onDecide(id, decision));
  const asks = name === "ask_user" ? "The agent asks" : `${name} asks`;
  const title = { approval: `Run ${name}?`, unknown_outcome: `Run ${name} again?`, input: asks }[reason];
  return (
    <section className="approval" aria-label={title}>
      <h3>
        <Hand />
        {title}
      </h3>
      {reason === "input" ? (
        <Question args={args} preview={preview} isLocked={isLocked} decide={decide} />
      ) : (
        <>
          {reason === "unknown_outcome" && <p>It was interrupted, and may already have taken effect.</p>}
          {reason === "approval" && preview && ASKED_AGAIN.test(id) && (
            <p>What it would do has changed since it was approved.</p>
          )}
          {preview && <Diff text={preview} />}
          {Object.keys(args).length > 0 && (
            <details open={!preview || CLIPPED.test(preview)}>
              <summary className="muted">Arguments</summary>
              <Diff text={asText(args)} />
            </details>
          )}
          <footer>
            <button disabled={isLocked} onClick={() => decide(false)}>
              Deny
            </button>
            <button className="primary" disabled={isLocked} onClick={() => decide(true)}>
              Approve
            </button>
          </footer>
        </>
      )}
    </section>
  );
}
