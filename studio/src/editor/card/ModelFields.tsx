import { useId, useState } from "react";
import { useCatalog } from "../../api/catalog";
import { request } from "../../api/client";
import { Select, type FieldProps } from "./Field";
import { toText } from "./values";

export function ProviderField(props: FieldProps) {
  const providers = useCatalog((catalog) => catalog.providers);
  const label = (choice: unknown) => {
    const missing = providers.find(({ name }) => name === choice)?.missing;
    return `${choice}${missing ? ` (needs ${missing})` : ""}`;
  };
  return <Select {...props} choices={props.port.choices} label={label} />;
}

/** Any name may be typed. The provider's known models are suggested. */
export function ModelField({ port, value, invalid, onChange, provider }: FieldProps & { provider: string }) {
  const id = useId();
  const [known, setKnown] = useState({ provider: "", models: [] as string[] });
  const suggest = () =>
    request<string[]>("GET", `/studio/models?${new URLSearchParams({ provider })}`).then(
      (models) => setKnown({ provider, models }),
      () => setKnown({ provider, models: [] }),
    );
  return (
    <>
      <input
        className="nodrag"
        list={id}
        aria-label={port.name}
        aria-invalid={invalid}
        autoComplete="off"
        spellCheck={false}
        placeholder={["", "local", "griptape"].includes(provider) ? "default" : ""}
        value={toText(value, "text")}
        onFocus={suggest}
        onChange={(event) => onChange(event.target.value || undefined)}
      />
      <datalist id={id}>
        {known.provider === provider && known.models.map((model) => <option key={model} value={model} />)}
      </datalist>
    </>
  );
}
