import { useState } from "react";
import type { Port } from "../../api/catalog";
import { asText } from "../../ui/format";
import { isComposing } from "../../ui/keys";
import { fromText, notationOf, toText, type Notation } from "./values";

export interface FieldProps {
  port: Port;
  value: unknown;
  invalid: boolean;
  onChange: (value: unknown) => void;
}

export function Field(props: FieldProps) {
  const { port, value, onChange } = props;
  if (port.choices.length && !port.many) return <Select {...props} choices={port.choices} />;
  if (port.type !== "boolean" || port.many) return <Text {...props} />;
  if (typeof port.default !== "boolean") return <Select {...props} choices={[true, false]} />;
  return (
    <input
      type="checkbox"
      className="nodrag"
      aria-label={port.name}
      checked={Boolean(value ?? port.default)}
      onChange={(event) => onChange(event.target.checked)}
    />
  );
}

export function Select(props: FieldProps & { choices: unknown[]; label?: (choice: unknown) => string }) {
  const { port, value, invalid, onChange, choices, label = asText } = props;
  const current = value ?? port.default;
  // A value from a file stays on offer, even if it is not among the choices.
  const offered = [...new Set([...(port.default === null ? [null] : []), ...choices, current])];
  return (
    <select
      className="nodrag"
      aria-label={port.name}
      aria-invalid={invalid}
      value={offered.indexOf(current)}
      onChange={(event) => {
        const choice = offered[Number(event.target.value)];
        onChange(choice === null || choice === "" ? undefined : choice);
      }}
    >
      {offered.map((choice, index) => (
        <option key={index} value={index}>
          {choice === null || choice === "" ? (port.required ? "choose" : "default") : label(choice)}
        </option>
      ))}
    </select>
  );
}

function Text({ port, value, invalid, onChange }: FieldProps) {
  // The text stays as typed for as long as it stands for the value. Rewriting it would move the caret.
  const [typed, setTyped] = useState<{ text: string; notation: Notation; value: unknown }>();
  const draft = typed?.value === value ? typed : undefined;
  const notation = draft?.notation ?? notationOf(port, value);
  const hint = port.multiline && port.type === "text" ? port.description : "";
  const isOneLine = !port.multiline && (notation === "text" || ["integer", "number"].includes(port.type));
  return (
    <textarea
      className={toText(value, notation).length > 100 ? "nodrag nowheel" : "nodrag"}
      rows={1}
      aria-label={port.name}
      aria-invalid={invalid}
      spellCheck={false}
      title={notation === "lines" ? "One a line" : undefined}
      placeholder={(port.many ? "" : toText(port.default, "text")) || hint}
      value={draft?.text ?? toText(value, notation)}
      onKeyDown={(event) => {
        if (!isOneLine || event.key !== "Enter" || event.shiftKey || isComposing(event)) return;
        event.preventDefault();
        event.currentTarget.closest<HTMLElement>(".react-flow__node")?.focus();
      }}
      onChange={({ target: { value: entered }, nativeEvent }) => {
        // A cell or a line that was copied brings its line break along.
        const isPasted = (nativeEvent as InputEvent).inputType === "insertFromPaste";
        const text = isOneLine && isPasted ? entered.replace(/\n$/, "") : entered;
        const next = fromText(text, notation);
        setTyped({ text, notation, value: next });
        onChange(next);
      }}
    />
  );
}
