/** A session's records, gathered into the runs and steps that a person thinks in. */

import type { JournalRecord, Usage } from "../api/types";

export interface Step {
  /** Stays the same while the step goes on. */
  key: string;
  kind: "prompt" | "reply" | "call" | "node" | "note";
  /** The number of its latest record, which is where a fork cuts. */
  number: number;
  title: string;
  text?: string;
  reasoning?: string;
  args?: unknown;
  result?: unknown;
  status?: string;
  seconds?: number;
  usage?: Usage | null;
  nested?: string | null;
}

export interface RunSteps {
  at: number;
  /** Empty until the run stops. */
  status: string;
  detail: string;
  seconds: number;
  steps: Step[];
}

export function toRuns(records: JournalRecord[]): RunSteps[] {
  const runs: RunSteps[] = [];
  const open = new Map<string, Step>();
  let model = "Model";
  for (const [index, record] of records.entries()) {
    if (record.rewound) continue;
    if (record.type === "run_started" || record.type === "graph_started") {
      runs.push({ at: record.at, status: "", detail: "", seconds: 0, steps: [] });
      open.clear();
    }
    const run = runs.at(-1);
    if (!run) continue;
    const number = index + 1;
    const add = (step: Omit<Step, "key" | "number">) => {
      const added = { ...step, key: `${number}.${run.steps.length}`, number };
      run.steps.push(added);
      return added;
    };
    const update = (id: string, change: Partial<Step>) => {
      const step = open.get(id);
      if (step) Object.assign(step, change, { number, nested: record.nested ?? step.nested });
    };
    if ("task" in record && !open.has(record.task))
      open.set(record.task, add({ kind: "node", title: record.task }));
    if (record.type !== "rewound") run.status = run.detail = "";

    switch (record.type) {
      case "run_started":
        for (const { role, content: text } of record.messages)
          add(
            role === "user" ? { kind: "prompt", title: "Prompt", text } : { kind: "note", title: role, text },
          );
        break;
      case "graph_started":
        add({ kind: "note", title: `Started ${record.name || record.kind}` });
        break;
      case "configured":
        model = record.model;
        break;
      case "model_replied": {
        const { content: text, reasoning, usage, tool_calls, finish } = record.message;
        add({ kind: "reply", title: model, text, reasoning, usage, seconds: record.seconds });
        if (finish === "length")
          add({ kind: "note", title: "The reply stopped at the model's output limit." });
        for (const { id, name, args } of tool_calls) open.set(id, add({ kind: "call", title: name, args }));
        break;
      }
      case "reply_rejected":
        add({ kind: "note", title: "The reply was rejected.", text: record.feedback });
        break;
      case "compacted":
        add({ kind: "note", title: "The history was shortened.", text: record.summary, usage: record.usage });
        break;
      case "approval_asked":
        update(record.call_id, { status: "paused" });
        break;
      case "decided":
        update(record.call_id, { status: record.approved ? "running" : "denied" });
        break;
      case "call_started":
        update(record.call_id, { status: "running", args: record.args });
        break;
      case "call_finished": {
        const { tool_call_id: id, content, is_error } = record.message;
        const status = open.get(id)?.status === "denied" ? "denied" : is_error ? "failed" : "completed";
        update(id, { status, result: content, seconds: record.seconds, usage: record.usage });
        break;
      }
      case "node_started":
        update(record.task, { status: "running" });
        break;
      case "node_paused":
        update(record.task, { status: "paused" });
        break;
      case "node_failed":
        update(record.task, { status: "failed", result: record.error });
        break;
      case "node_finished": {
        const { update: result, seconds, usage, denied } = record;
        update(record.task, { status: denied ? "denied" : "completed", result, seconds, usage });
        break;
      }
      case "run_ended":
        for (const step of open.values()) if (step.status === "running") step.status = "unfinished";
        run.status = record.status;
        run.detail = record.detail;
        run.seconds += record.seconds;
    }
  }
  return runs;
}

/** The cost is unknown if that of any part is. */
export function totalUsage(steps: Step[]): Usage {
  const total: Usage = { input_tokens: 0, output_tokens: 0, cost: 0 };
  for (const { usage } of steps) {
    if (!usage) continue;
    total.input_tokens += usage.input_tokens;
    total.output_tokens += usage.output_tokens;
    total.cost = total.cost === null || usage.cost === null ? null : total.cost + usage.cost;
  }
  return total;
}
