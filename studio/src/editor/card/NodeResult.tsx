import { useLayoutEffect, useRef } from "react";
import type { NodeType } from "../../api/catalog";
import { Approval } from "../../journal/Approval";
import { Code } from "../../ui/Code";
import { Markdown } from "../../ui/Markdown";
import type { NodeState } from "../progress";
import { decide } from "../run";
import { shownOutputs } from "./looks";

interface Props {
  type?: NodeType;
  state?: NodeState;
  problems: string[];
}

/** What the last run made of this node: its text as it comes, its outputs, its questions or its error. */
export function NodeResult({ type, state, problems }: Props) {
  const ref = useRef<HTMLDivElement>(null);
  const streamed = state?.status === "completed" ? "" : state?.text;
  useLayoutEffect(() => {
    if (streamed) ref.current?.scrollTo(0, ref.current.scrollHeight);
  }, [streamed]);

  const ports = shownOutputs(type);
  const tasks = state && state.status !== "running" ? state.tasks : [];
  const finished = tasks.map((task) => state?.outputs.get(task) ?? {});
  const values = ports.flatMap(({ name }) => {
    const given = finished.filter((outputs) => name in outputs).map((outputs) => outputs[name]);
    return given.length ? [{ name, value: tasks.length === 1 ? given[0] : given }] : [];
  });
  const errors = state?.error ? [...problems, state.error] : problems;
  if (!errors.length && !values.length && !streamed && !state?.note && !state?.pending.length) return null;
  return (
    <div className="result nodrag nokey">
      {state?.note && <p className="note">{state.note}</p>}
      {(streamed || values.length > 0) && (
        <div ref={ref} className="values nowheel" role="log" aria-label="Result">
          {streamed && <Markdown text={streamed} />}
          {values.map(({ name, value }) =>
            typeof value === "string" && ports.length === 1 ? (
              <Markdown key={name} text={value} />
            ) : (
              <Code key={name} value={value} label={ports.length > 1 ? name : undefined} />
            ),
          )}
        </div>
      )}
      {state?.pending.map((pending) => (
        <Approval key={pending.id} pending={pending} onDecide={decide} />
      ))}
      {errors.map((error) => (
        <p key={error} className="problem" role="alert">
          {error}
        </p>
      ))}
    </div>
  );
}
