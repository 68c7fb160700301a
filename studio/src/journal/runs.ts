/** A session's records, gathered into the runs and steps that a person thinks in. Every view reads these. */

import type { JournalRecord, Message, Reply } from "../api/types";
import { asText } from "../ui/format";
import { isOwn, statusOf, type Step, type Work } from "./step";

export interface RunSteps {
  at: number;
  /** How many records come before it. */
  position: number;
  status: string;
  detail: string;
  seconds: number;
  steps: Step[];
}

type Of<Type> = Extract<JournalRecord, { type: Type }>;
type Working = Step & { work: Work };

/** As in server/studio/chat.py. */
const ATTACHMENT = "attachment:";
/** Stands for the content of a folder that a file tool made. */
const FOLDER = "folder";
const FINISHES = {
  length: "The reply stopped at the model's output limit.",
  refusal: "The model or its provider's filter declined to answer.",
};

export function toRuns(records: JournalRecord[], isRunning: boolean): RunSteps[] {
  const reader = new Reader();
  for (const [position, record] of liveRecords(records)) reader.read(record, position);
  return reader.finish(isRunning);
}

/** Those that no rewind has taken back, with their positions. */
function liveRecords(records: JournalRecord[]) {
  const kept: [number, JournalRecord][] = [];
  for (let position = records.length - 1; position >= 0; position--) {
    const record = records[position] as JournalRecord;
    if (record.type === "rewound") position = Math.min(record.to, position);
    else kept.push([position, record]);
  }
  return kept.reverse();
}

class Reader {
  private runs: RunSteps[] = [];
  private run: RunSteps = { at: 0, position: 0, status: "", detail: "", seconds: 0, steps: [] };
  /** Calls and nodes by id: all of them, and those that have not finished. */
  private known = new Map<string, Working>();
  private open = new Set<Working>();
  private number = 0;
  private model = "";
  private isGraph = false;

  read(record: JournalRecord, position: number) {
    this.number = position + 1;
    if (record.type === "run_started" || record.type === "graph_started") return this.begin(record, position);
    Object.assign(this.run, { status: "unfinished", detail: "" });
    const isResult = record.type === "call_finished";
    const id = isResult ? record.message.tool_call_id : "call_id" in record ? record.call_id : undefined;
    const step = this.known.get(id ?? ("task" in record ? record.task : ""));
    if (step) this.advance(step, record);
    else this.narrate(record);
  }

  finish(isRunning: boolean) {
    if (isRunning) Object.assign(this.run, { status: "running", detail: "" });
    for (const step of this.open) step.status = statusOf(step.work, this.run.status);
    return this.runs;
  }

  private add<T extends Omit<Step, "key" | "number">>(step: T) {
    const added = { ...step, key: `${this.number}.${this.run.steps.length}`, number: this.number };
    this.run.steps.push(added);
    return added;
  }

  private note(title: string, more: Partial<Step> = {}) {
    this.add({ kind: "note", title, ...more });
  }

  private plan(kind: "call" | "node", id: string, name: string, args?: unknown) {
    const lists = { pending: [], decisions: [], kept: [], files: new Set<string>() };
    const work: Work = { id, name, phase: "new", ...lists };
    const step = this.add({ kind, title: kind === "call" ? name : id, args, work });
    this.known.set(id, step);
    this.open.add(step);
    return step;
  }

  private close(step: Working, change: Partial<Step>) {
    Object.assign(step, change).work.pending = [];
    this.open.delete(step);
  }

  private dropOpenSteps(keepsPending = false) {
    for (const step of this.open)
      if (!keepsPending || !step.work.pending.length)
        this.close(step, { status: statusOf(step.work, "over") });
  }

  private begin(record: Of<"run_started" | "graph_started">, position: number) {
    this.dropOpenSteps(record.type === "run_started" && record.keeps_pending);
    if (this.run.status === "paused" && !this.open.size) this.run.status = "dropped";
    this.run = { at: record.at, position, status: "unfinished", detail: "", seconds: 0, steps: [] };
    this.runs.push(this.run);
    if (record.type === "run_started") return record.messages.forEach((message) => this.said(message));
    this.isGraph = record.kind === "graph";
    const args = Object.keys(record.input).length ? record.input : undefined;
    this.note(`Started ${record.name || record.kind}`, { args });
  }

  private said({ role, id, content: text, media }: Message) {
    if (id?.startsWith(ATTACHMENT))
      this.add({ kind: "attachment", title: id.slice(ATTACHMENT.length), text });
    else if (role === "user") this.add({ kind: "prompt", title: "Prompt", text, media });
    else this.note(`Given as ${role}`, { text, isMinor: true });
  }

  private replied(reply: Reply, seconds: number) {
    const { content: text, reasoning, usage, sources, finish } = reply;
    for (const { name, args } of reply.provider_calls)
      this.add({ kind: "call", title: `${name} (by the provider)`, args, status: "completed" });
    // A script's calls are stored as replies too, though no model made them.
    if (this.model || text)
      this.add({ kind: "reply", title: this.model || "Reply", text, reasoning, usage, sources, seconds });
    if (finish !== "stop") this.note(FINISHES[finish]);
    else if (this.model && !text.trim() && !reply.tool_calls.length)
      this.note("The model gave an empty reply.");
    for (const { id, name, args } of reply.tool_calls) this.plan("call", id, name, args);
  }

  /** The records that are about no one call or node. */
  private narrate(record: JournalRecord) {
    switch (record.type) {
      case "model_replied":
        return this.replied(record.message, record.seconds);
      case "steered":
        return this.said(record.message);
      case "configured": {
        this.model = record.model;
        const tools = record.tools.map(({ name }) => name).join(", ") || "none";
        const text = `${record.system}\n\nTools: ${tools}`.trim();
        return this.add({ kind: "instructions", title: "Instructions", text, isMinor: true });
      }
      case "instructed": {
        if (!record.late.length) return; // All of them are in the system prompt.
        const text = record.late.map((at) => record.texts[at]).join("\n\n");
        return this.add({ kind: "instructions", title: "Changed instructions", text, isMinor: true });
      }
      case "resumed":
        return this.note("Resumed", { isMinor: true });
      case "model_used":
        return this.note("Requests that are not in the history", { usage: record.usage, isMinor: true });
      case "reply_rejected":
        return this.note("The reply was rejected.", { text: record.feedback });
      case "handoff_refused":
        return this.note(`The hand-off was refused, so ${record.agent || "the first agent"} goes on.`);
      case "compacted":
        return this.note("The history was shortened.", { text: record.summary, usage: record.usage });
      case "state_changed":
        return this.note("State changed", {
          result: { set: record.values, removed: record.removed },
          isMinor: true,
        });
      case "state_updated":
        if (record.reroutes) this.dropOpenSteps();
        return this.add({ kind: "state", title: "State updated from outside", args: record.update });
      case "routed":
        if (this.isGraph) this.add({ kind: "state", title: "State" });
        for (const { task, node } of record.tasks) this.plan("node", task, node);
        for (const node of record.skipped) this.close(this.plan("node", node, node), { status: "skipped" });
        return;
      case "run_ended":
        return this.ended(record);
    }
  }

  private ended({ status, detail, seconds, content }: Of<"run_ended">) {
    const { run } = this;
    Object.assign(run, { status, detail, seconds: run.seconds + seconds });
    for (const { work } of this.open) if (work.phase === "running") work.cutBy ??= status;
    if (content !== null && ["completed", "paused"].includes(status)) {
      this.add({ kind: "reply", title: "Delivered by a hook", text: content });
    } else if (content) {
      this.add({ kind: "reply", title: this.model || "Reply", text: content, status });
      this.note("The reply was cut short here. The model will not see this part.");
    }
    // A cut at the last step takes the end along, so that the run is not left unfinished.
    const last = run.steps.at(-1);
    if (last && status === "completed") last.number = this.number;
  }

  private advance(step: Working, record: JournalRecord) {
    const { work } = step;
    // A job in the background can change files long after its call has finished.
    if (this.open.has(step)) step.number = this.number;
    switch (record.type) {
      case "call_started":
      case "node_started":
        work.position ??= this.number - 1;
        Object.assign(work, {
          phase: "running",
          since: record.at,
          pending: [],
          cutBy: undefined,
          isSettled: false,
        });
        return Object.assign(step, { result: undefined, args: "args" in record ? record.args : undefined });
      case "approval_asked":
      case "node_paused": {
        const [first] = (work.pending = record.pending);
        work.phase = !first ? "ready" : isOwn(work, first) && first.reason !== "input" ? "asking" : "paused";
        work.isSettled ||= work.phase !== "asking";
        return (step.usage = record.usage ?? step.usage);
      }
      case "decided":
        return decide(work, record, record.approved ? null : record.reason);
      case "node_decided":
        return decide(work, record, record.denial);
      case "call_kept":
      case "node_kept":
        return work.kept.push(record.value);
      case "file_changed":
        return record.after === FOLDER || work.files.add(record.path);
      case "checkpointed":
        return record.changed.forEach((path) => work.files.add(path));
      case "node_failed":
        work.phase = "failed";
        return Object.assign(step, { result: record.error, seconds: record.at - (work.since ?? record.at) });
      case "call_finished":
      case "node_finished": {
        if (work.phase === "denied") {
          const result = "message" in record ? record.message.content : undefined;
          return this.close(step, { status: statusOf(work, "over"), result });
        }
        const { seconds, usage } = record;
        if (record.type === "node_finished")
          return this.close(step, { status: "completed", result: record.update, seconds, usage });
        const { content: result, is_error, media } = record.message;
        this.close(step, { status: is_error ? "failed" : "completed", result, media, seconds, usage });
        if (record.handoff) this.note(`The conversation goes to ${record.handoff}.`);
      }
    }
  }
}

/** `denial` is the reason, perhaps empty, or null unless it was denied. */
function decide(
  work: Work,
  { pending_id, answer, by }: Of<"decided" | "node_decided">,
  denial: string | null,
) {
  const question = work.pending.find(({ id }) => id === pending_id);
  const isInput = question?.reason === "input";
  const isYes = denial === null && (isInput || answer !== false);
  const verdict = !isYes ? "Denied" : isInput ? "Answered" : "Approved";
  const about = isInput ? `“${question.preview || question.name}”` : (question?.name ?? work.name);
  const said = isYes && isInput ? asText(answer) : denial;
  work.decisions.push(`${verdict} ${about}${by ? `, by ${by}` : ""}${said ? `: ${said}` : ""}`);
  work.pending = work.pending.filter((other) => other !== question);
  work.phase = question && (isInput || !isOwn(work, question)) ? "ready" : isYes ? "approved" : "denied";
}
