import { useLayoutEffect, useRef, useState } from "react";
import type { NodeType } from "../../api/catalog";
import { Approval } from "../../journal/Approval";
import { Code } from "../../ui/Code";
import { Markdown } from "../../ui/Markdown";
import { decide, useRun } from "../run";
import { shownOutputs } from "./looks";

interface Props {
  type?: NodeType;
  /** Its name in the latest run, if it was in it. */
  ranAs: string;
  isStale: boolean;
  problems: string[];
}

/** What the last run made of this node: its text as it comes, its outputs, its questions or its error. */
export function NodeResult({ type, ranAs, isStale, problems }: Props) {
  const state = useRun((view) => view.nodes.get(ranAs));
  const live = useRun((view) => view.heard.get(ranAs));
  const canDecide = useRun((view) => view.run?.status === "paused");
  const [asMarkdown, setAsMarkdown] = useState(false);
  const ref = useRef<HTMLDivElement>(null);
  // The texts of several items at once would be a jumble.
  const streamed =
    state?.status !== "completed" && state?.outputs.length === 1 && (live?.output ?? live?.text);
  useLayoutEffect(() => {
    if (streamed) ref.current?.scrollTo(0, ref.current.scrollHeight);
  }, [streamed]);

  const ports = shownOutputs(type);
  const items = state && state.status !== "running" ? state.outputs : [];
  const outputs = ports.flatMap(({ name }) => {
    const given = items.filter((outputs) => name in outputs).map((outputs) => outputs[name]);
    return given.length ? [{ name, value: items.length === 1 ? given[0] : given }] : [];
  });
  const values = streamed ? [{ name: "", value: streamed }] : outputs;
  const pending = canDecide ? (state?.pending ?? []) : [];
  const errors = [...problems, ...(state?.errors ?? [])];
  if (!errors.length && !values.length && !live?.notice && !pending.length) return null;
  const isText = values.length === 1 && typeof values[0]?.value === "string";
  return (
    <div className="result nodrag nokey">
      {isStale && state && (
        <p className="note">From before your changes. Run again to bring it up to date.</p>
      )}
      {live?.notice && <p className="note">{live.notice}</p>}
      {values.length > 0 && (
        <div ref={ref} className="values nowheel" role="log" aria-label="Result">
          {values.map(({ name, value }) =>
            isText && asMarkdown ? (
              <Markdown key={name} text={value as string} />
            ) : (
              <Code key={name} value={value} label={ports.length > 1 ? name : undefined} />
            ),
          )}
        </div>
      )}
      {isText && (
        <button className="quiet format" aria-pressed={asMarkdown} onClick={() => setAsMarkdown(!asMarkdown)}>
          Markdown
        </button>
      )}
      {pending.map((question, place) => (
        <Approval key={question.id} pending={question} place={place} onDecide={decide} />
      ))}
      {errors.map((error) => (
        <p key={error} className="problem" role="alert">
          {error}
        </p>
      ))}
    </div>
  );
}
