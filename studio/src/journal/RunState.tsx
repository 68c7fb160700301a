import { Play } from "lucide-react";
import { resume } from "../api/sessions";
import type { Decision } from "../api/types";
import { Status } from "../ui/Status";
import { report } from "../ui/toast";
import { Approval } from "./Approval";
import type { Journal } from "./watch";

/** What the latest run waits for: decisions, or being resumed. */
export function RunState({ journal: { run, about, elsewhere } }: { journal: Journal }) {
  if (!run || ["running", "completed"].includes(run.status)) return null;
  if (elsewhere) return <p className="problem warning">{elsewhere}</p>;
  if (run.status === "paused" && run.pending.length) {
    const decide = (id: string, decision: Decision) => resume(run.session, { [id]: decision });
    return run.pending.map((pending, place) => (
      <Approval key={`${run.session} ${pending.id}`} pending={pending} place={place} onDecide={decide} />
    ));
  }
  return (
    <div className="stopped">
      <Status status={about?.status === "forked" ? "forked" : run.status} />
      <button onClick={() => resume(run.session).catch(report)}>
        <Play />
        Resume
      </button>
    </div>
  );
}
