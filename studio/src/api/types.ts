/** The parts of the server's answers that the page reads. docs/server.md and docs/journal.md have the rest. */

export interface Usage {
  input_tokens: number;
  output_tokens: number;
  cached_tokens: number;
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
}

export interface Session {
  id: string;
  title: string;
  status: string;
  created: number;
  updated: number;
  folder: string | null;
  user: string | null;
  /** The session that it was forked from. */
  parent: string | null;
}

export interface Rewind {
  restored: string[];
  not_undone: { name: string; args: unknown }[];
  kept: string[];
  left_out: string[];
  set_aside: string | null;
}

export interface Passage {
  id: string;
  path: string;
  page: number | null;
  text: string;
}

export interface Media {
  name: string;
  mime: string;
}

export interface Source {
  url: string;
  title: string;
}

export interface Message {
  role: string;
  id: string | null;
  content: string;
  media?: Media[];
}

export interface Reply {
  content: string;
  reasoning: string;
  finish: "stop" | "length" | "refusal";
  usage: Usage;
  tool_calls: { id: string; name: string; args: unknown }[];
  provider_calls: { name: string; args: unknown }[];
  sources: Source[];
}

type Values = Record<string, unknown>;
type OfCall = { call_id: string };
type OfNode = { task: string; node: string };
type Question = { pending: Pending[]; usage: Usage | null };
type Verdict = { pending_id: string; answer?: unknown; by: string | null };

export type JournalRecord = { at: number } & (
  | { type: "run_started"; messages: Message[]; keeps_pending: boolean }
  | { type: "graph_started"; kind: string; name: string; input: Values }
  | { type: "resumed" }
  | { type: "steered"; message: Message }
  | { type: "configured"; model: string; system: string; tools: { name: string }[] }
  | { type: "instructed"; texts: string[]; late: number[] }
  | { type: "model_replied"; message: Reply; seconds: number }
  | { type: "model_used"; usage: Usage }
  | { type: "reply_rejected"; feedback: string }
  | { type: "handoff_refused"; agent: string }
  | { type: "compacted"; summary: string; usage: Usage | null }
  | { type: "state_changed"; values: Values; removed: string[] }
  | { type: "state_updated"; update: Values; reroutes: boolean }
  | { type: "run_ended"; status: string; detail: string; seconds: number; content: string | null }
  | { type: "rewound"; to: number }
  | ({ type: "approval_asked" } & Question & OfCall)
  | ({ type: "decided"; approved: boolean; reason: string } & Verdict & OfCall)
  | ({ type: "call_started"; name: string; args: unknown } & OfCall)
  | ({ type: "call_kept"; value: unknown } & OfCall)
  | ({ type: "file_changed"; path: string; after: string | null } & OfCall)
  | ({ type: "checkpointed"; changed: string[] } & OfCall)
  | {
      type: "call_finished";
      message: { tool_call_id: string; content: string; is_error: boolean; media: Media[] };
      seconds: number;
      usage: Usage | null;
      handoff: string | null;
    }
  | { type: "routed"; tasks: OfNode[]; skipped: string[] }
  | ({ type: "node_started" } & OfNode)
  | ({ type: "node_kept"; value: unknown } & OfNode)
  | ({ type: "node_failed"; error: string } & OfNode)
  | ({ type: "node_paused" } & Question & OfNode)
  | ({ type: "node_decided"; denial: string | null } & Verdict & OfNode)
  | ({
      type: "node_finished";
      update: Values;
      seconds: number;
      usage: Usage | null;
      denied: boolean;
    } & OfNode)
);

export type RunEvent =
  | JournalRecord
  | { type: "text_delta" | "reasoning_delta" | "notice"; text: string }
  | { type: "partial_output"; value: unknown }
  | { type: "text_reset" | "opened" }
  | { type: "nested"; source: string; event: RunEvent }
  | ({ type: "result" } & Run)
  | { type: "error"; error: { message: string } };
