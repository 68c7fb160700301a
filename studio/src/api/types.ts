/** The parts of the server's answers that the page reads. docs/server.md and docs/journal.md have the rest. */

export interface Usage {
  input_tokens: number;
  output_tokens: number;
  cost: number | null;
}

export interface Pending {
  id: string;
  name: string;
  args: Record<string, unknown>;
  reason: "approval" | "unknown_outcome" | "input";
  preview: string;
}

export type Waiting = Pending & { session: string; title: string };

export type Decision = boolean | { answer: unknown };

export interface Run {
  session: string;
  kind: "agent" | "workflow";
  status: string;
  error: string | null;
  pending: Pending[];
  usage: Usage;
  records: number;
}

export interface Session {
  id: string;
  title: string;
  status: string;
  updated: number;
}

interface Reply {
  content: string;
  reasoning: string;
  finish: string;
  usage: Usage;
  tool_calls: { id: string; name: string; args: unknown }[];
}

interface OfNode {
  task: string;
  node: string;
}

export type JournalRecord = { at: number; rewound?: boolean; nested?: string | null } & (
  | { type: "run_started"; messages: { role: string; content: string }[] }
  | { type: "graph_started"; kind: string; name: string }
  | { type: "configured"; model: string }
  | { type: "model_replied"; message: Reply; seconds: number }
  | { type: "reply_rejected"; feedback: string }
  | { type: "approval_asked"; call_id: string }
  | { type: "decided"; call_id: string; approved: boolean }
  | { type: "call_started"; call_id: string; name: string; args: unknown }
  | {
      type: "call_finished";
      message: { tool_call_id: string; content: string; is_error: boolean };
      seconds: number;
      usage: Usage | null;
    }
  | { type: "compacted"; summary: string; usage: Usage | null }
  | { type: "run_ended"; status: string; detail: string; seconds: number }
  | { type: "rewound" }
  | { type: "routed"; tasks: OfNode[]; skipped: string[] }
  | ({ type: "node_started" } & OfNode)
  | ({ type: "node_failed"; error: string } & OfNode)
  | ({ type: "node_paused"; pending: Pending[] } & OfNode)
  | ({
      type: "node_finished";
      update: Record<string, unknown>;
      seconds: number;
      usage: Usage | null;
      denied: boolean;
    } & OfNode)
);

export type RunEvent =
  | JournalRecord
  | { type: "text_delta" | "reasoning_delta" | "notice"; text: string }
  | { type: "text_reset" | "opened" }
  | { type: "nested"; source: string; event: RunEvent }
  | ({ type: "result" } & Run)
  | { type: "error"; error: { message: string } };
