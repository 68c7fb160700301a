import { Hand } from "lucide-react";
import { useState } from "react";
import type { Decision, Pending } from "../api/types";
import { asText, revealed } from "../ui/format";
import { report } from "../ui/toast";

/** Any of the notes that stand where a text, a diff or one of its lines was shortened. */
const CLIPPED = /\[[^\]\n]{0,40}clipped/;

interface Props {
  pending: Pending;
  onDecide: (id: string, decision: Decision) => Promise<unknown>;
}

export function Approval({ pending: { id, name, args, reason, preview }, onDecide }: Props) {
  const [sending, setSending] = useState(false);
  const [answer, setAnswer] = useState("");

  function decide(decision: Decision) {
    setSending(true);
    onDecide(id, decision)
      .catch(report)
      .finally(() => setSending(false));
  }

  const title = { approval: `Run ${name}?`, unknown_outcome: `Run ${name} again?`, input: `${name} asks` }[
    reason
  ];
  const hasArgs = reason !== "input" && Object.keys(args).length > 0;
  return (
    <section className="approval" aria-label={title}>
      <h3>
        <Hand />
        {title}
      </h3>
      {reason === "unknown_outcome" && <p>It was interrupted, and may already have taken effect.</p>}
      {preview && <Whole text={preview} />}
      {hasArgs && (
        <details open={!preview || CLIPPED.test(preview)}>
          <summary className="muted">Arguments</summary>
          <Whole text={asText(args)} />
        </details>
      )}
      {reason === "input" && (
        <textarea aria-label="Answer" value={answer} onChange={(event) => setAnswer(event.target.value)} />
      )}
      <footer>
        {reason !== "input" && (
          <button disabled={sending} onClick={() => decide(false)}>
            Deny
          </button>
        )}
        <button
          className="primary"
          disabled={sending}
          onClick={() => decide(reason !== "input" || { answer })}
        >
          {reason === "input" ? "Answer" : "Approve"}
        </button>
      </footer>
    </section>
  );
}

/** However long it is: nothing that is being approved hides behind a button. */
function Whole({ text }: { text: string }) {
  const isDiff = /^@@ -\d/m.test(text);
  const look = (line: string) => (isDiff ? { "+": "added", "-": "removed" }[line.charAt(0)] : undefined);
  return (
    <div className="code">
      <pre>
        {revealed(text)
          .split(/(?<=\n)/)
          .map((line, index) => (
            <span key={index} className={look(line)}>
              {line}
            </span>
          ))}
      </pre>
    </div>
  );
}
