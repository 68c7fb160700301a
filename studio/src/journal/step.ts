/** A step as the page shows it. The phases of calls and nodes are those of ferrule/journal/step.py. */

import type { Media, Pending, Source, Usage } from "../api/types";

type Phase = "new" | "asking" | "approved" | "denied" | "running" | "paused" | "ready" | "failed";

export interface Step {
  /** Stays the same while the step goes on. */
  key: string;
  kind: "prompt" | "attachment" | "instructions" | "reply" | "call" | "node" | "state" | "note";
  /** The number of its latest record, which is where a fork or a rewind cuts. */
  number: number;
  title: string;
  /** Only the timeline shows it. */
  isMinor?: boolean;
  text?: string;
  reasoning?: string;
  media?: Media[];
  sources?: Source[];
  args?: unknown;
  result?: unknown;
  status?: string;
  seconds?: number;
  usage?: Usage | null;
  work?: Work;
}

/** What only calls and nodes have. */
export interface Work {
  id: string;
  /** The tool's or the node's. */
  name: string;
  phase: Phase;
  /** The position of its first start, which names its nested sessions. */
  position?: number;
  /** The time of its latest start. */
  since?: number;
  /** How its run ended while it was running. */
  cutBy?: string;
  /** It stopped by itself at a question, so its effects so far are known. */
  isSettled?: boolean;
  pending: Pending[];
  decisions: string[];
  kept: unknown[];
  /** Those that it changed. */
  files: Set<string>;
}

export const isOwn = ({ id }: Work, question: Pending) => !question.id.startsWith(`${id}/`);

/**
 * The status of a step that has not finished. `run` is its run's, or "over" once the session has moved on
 * and the step can never go on.
 */
export function statusOf({ phase, position, cutBy, isSettled, pending }: Work, run: string): string {
  const mayHaveActed = position !== undefined && !isSettled;
  if (phase === "failed") return "failed";
  if (phase === "denied") return mayHaveActed ? "abandoned" : "denied";
  if (phase === "running" && cutBy === "cancelled") return "cancelled";
  if (run === "over") return mayHaveActed ? "interrupted" : "dropped";
  if (phase === "running") return run === "running" && !cutBy ? "running" : "interrupted";
  if (pending.length) return run === "cancelled" ? "cancelled" : "paused";
  return phase === "new" ? "queued" : phase;
}

/** The cost is unknown if that of any part is. */
export function totalUsage(steps: Step[]): Usage {
  const total: Usage = { input_tokens: 0, output_tokens: 0, cached_tokens: 0, cost: 0 };
  for (const { usage } of steps) {
    if (!usage) continue;
    total.input_tokens += usage.input_tokens;
    total.output_tokens += usage.output_tokens;
    total.cached_tokens += usage.cached_tokens;
    total.cost = total.cost === null || usage.cost === null ? null : total.cost + usage.cost;
  }
  return total;
}
