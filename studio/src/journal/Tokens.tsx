import type { Usage } from "../api/types";
import { count, dollars } from "../ui/format";

export function Tokens({ usage }: { usage?: Usage | null }) {
  if (!usage || !(usage.input_tokens + usage.output_tokens)) return null;
  const { input_tokens: input, output_tokens: output, cached_tokens: cached, cost } = usage;
  return (
    <span
      className="figure"
      title={`${input} in (${cached} from the prompt cache), ${output} out${cost === null ? ". The price is unknown." : ""}`}
    >
      {count(input + output, "token")}
      {cached > 0 && ` · ${Math.floor((100 * cached) / input)}% cached`}
      {cost !== null && ` · ${dollars(cost)}`}
    </span>
  );
}
