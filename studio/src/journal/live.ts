/** What is heard of a run before it is in the journal. */

import type { RunEvent } from "../api/types";

export interface Live {
  text: string;
  reasoning: string;
  notice: string;
  /** A structured answer as far as it has come. */
  output?: unknown;
}

export const QUIET: Live = { text: "", reasoning: "", notice: "" };

/** The reply that an agent is writing. */
export function hear(live: Live, event: RunEvent): Live {
  switch (event.type) {
    case "text_delta":
      return { ...live, text: live.text + event.text, notice: "" };
    case "reasoning_delta":
      return { ...live, reasoning: live.reasoning + event.text, notice: "" };
    case "partial_output":
      return { ...live, output: event.value };
    case "notice":
      return { ...live, notice: event.text };
    default:
      return event.type === "text_reset" || "at" in event ? QUIET : live;
  }
}

/** All that the agent in a node has said, since the canvas does not read that agent's own session. */
export function overhear(live: Live, event: RunEvent): Live {
  switch (event.type) {
    case "text_delta":
    case "partial_output":
      return { ...hear(live, event), notice: live.notice };
    case "notice":
      return hear(live, event);
    case "reply_rejected":
      return { ...QUIET, notice: live.notice };
    case "call_started":
      return { ...live, text: `${live.text}\n\nCalling ${event.name}\n\n`.trimStart(), output: undefined };
    default:
      return live;
  }
}
