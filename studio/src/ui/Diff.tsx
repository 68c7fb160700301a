import { revealed } from "./format";

/** A diff in colour, or any other text. However long it is, none of it hides behind a button. */
export function Diff({ text, label }: { text: string; label?: string }) {
  const isDiff = /^@@ -\d/m.test(text);
  const look = (line: string) => (isDiff ? { "+": "added", "-": "removed" }[line.charAt(0)] : undefined);
  return (
    <div className="code">
      {label && <div className="path">{label}</div>}
      <pre>
        {revealed(text)
          .split(/(?<=\n)/)
          .map((line, index) => (
            <span key={index} className={look(line)}>
              {line}
            </span>
          ))}
      </pre>
    </div>
  );
}
