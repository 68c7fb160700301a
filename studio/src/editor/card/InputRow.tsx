import type { Port } from "../../api/catalog";
import { asText } from "../../ui/format";
import type { Card, Wire } from "../document";
import { setInput } from "../edits";
import { endEdit } from "../store";
import { Field } from "./Field";
import { takesTyping } from "./looks";
import { ModelField, ProviderField } from "./ModelFields";
import { Socket } from "./Socket";

interface Props {
  node: string;
  data: Card["data"];
  port: Port;
  feeds: Wire[];
  problems: string[];
  warnings: string[];
  onInput: () => void;
}

/** The name under which the node holds this input, if it does. A file may use an alias. */
export function inputKey(port: Port, { inputs }: Card["data"]) {
  return [port.name, ...port.aliases].find((name) => Object.hasOwn(inputs, name));
}

export function InputRow({ node, data, port, feeds, problems, warnings, onInput }: Props) {
  const key = inputKey(port, data);
  const value = key && data.inputs[key];
  // An edge replaces a single value, and adds to those of a port that takes many.
  const editable = key ? port.many || !feeds.length : !feeds.length && takesTyping(data.type, port);
  const field = {
    port,
    value,
    invalid: problems.length > 0,
    onChange: (next: unknown) => setInput(node, key ?? port.name, next),
  };
  const picker = data.type === "Agent" && port.name;
  const wide = editable && port.multiline && ["text", "any"].includes(port.type);
  const sources = feeds.map((feed) => feed.source).join(", ");
  return (
    <div className={wide ? "row wide" : "row"} onInput={onInput} onBlur={endEdit}>
      <Socket node={node} port={port} side="input" connected={feeds.length > 0} />
      {!editable ? (
        <span className="source clipped" title={sources}>
          {sources && `← ${sources}`}
        </span>
      ) : picker === "provider" ? (
        <ProviderField {...field} />
      ) : picker === "model" ? (
        <ModelField {...field} provider={asText(data.inputs.provider ?? "")} />
      ) : (
        <Field {...field} />
      )}
      {problems.map((problem) => (
        <p key={problem} className="problem" role="alert">
          {problem}
        </p>
      ))}
      {warnings.map((warning) => (
        <p key={warning} className="problem warning" role="note">
          {warning}
        </p>
      ))}
    </div>
  );
}
