import { useState } from "react";
import { parseJson } from "../api/json";
import type { Decision, Pending } from "../api/types";
import { Code } from "../ui/Code";
import { asText } from "../ui/format";

const REFUSAL = /^\s*(no?|false)\W*$/i;

type Props = Pick<Pending, "args" | "preview"> & {
  isLocked: boolean;
  decide: (decision: Decision) => void;
};

/** A model reads its answer as text. Code that called `interrupt(value)` may expect any value. */
export function Question({ args, preview, isLocked, decide }: Props) {
  const [text, setText] = useState("");
  const isFromCode = Object.keys(args).join() === "value";
  const offered = Array.isArray(args.choices) ? args.choices.map(asText) : [];
  const choices = isFromCode ? [true, false] : offered;
  const json = isFromCode ? asJson(text) : undefined;
  const isObject = isFromCode && !!args.value && typeof args.value === "object";
  // An MCP server's form has words for people in place of its JSON, and understands a written "no".
  const isForm = isObject && !/^[[{]/.test(preview);
  return (
    <>
      {isObject && !isForm ? (
        <Code value={args.value} />
      ) : (
        <p className="question">
          {typeof args.question === "string" ? args.question : preview || asText(args)}
        </p>
      )}
      {choices.map((answer, index) => (
        <button key={index} disabled={isLocked} onClick={() => decide({ answer })}>
          {typeof answer === "string" ? answer : answer ? "Yes" : "No"}
        </button>
      ))}
      <textarea
        aria-label="Answer"
        placeholder={choices.length ? "Or write another answer" : "Your answer"}
        value={text}
        onChange={(event) => setText(event.target.value)}
      />
      {isFromCode && !isForm && REFUSAL.test(text) && (
        <p className="problem warning" role="alert">
          Python counts this text as true. To refuse, choose No.
        </p>
      )}
      <footer>
        {json !== undefined && (
          <button disabled={isLocked} onClick={() => decide({ answer: json })}>
            Send as JSON
          </button>
        )}
        <button className="primary" disabled={isLocked} onClick={() => decide({ answer: text })}>
          Answer
        </button>
      </footer>
    </>
  );
}

function asJson(text: string): unknown {
  try {
    return parseJson(text);
  } catch {
    return undefined;
  }
}
