/** Between an input's value and the text in its field. Text that does not parse is kept, for the check to name. */

import type { Port } from "../../api/catalog";
import { parseJson } from "../../api/json";
import { asText } from "../../ui/format";

export type Notation = "text" | "lines" | "json";

const isTexts = (value: unknown) => Array.isArray(value) && value.every((item) => typeof item === "string");

export function notationOf(port: Port, value: unknown): Notation {
  const isText = port.schema.type === "string" || ["text", "context", "any"].includes(port.type);
  if (!isText) return "json";
  if (
    port.many &&
    (port.multiline ? isTexts(value) : value == null || typeof value === "string" || isTexts(value))
  ) {
    return "lines";
  }
  return value == null || typeof value === "string" ? "text" : "json";
}

export function toText(value: unknown, notation: Notation): string {
  if (value == null) return "";
  return notation === "lines" && Array.isArray(value) ? value.join("\n") : asText(value);
}

export function fromText(text: string, notation: Notation): unknown {
  if (notation === "text") return text || undefined;
  if (!text.trim()) return undefined;
  if (notation === "lines") return text.split("\n").flatMap((line) => line.trim() || []);
  try {
    // NFKC reads the full-width digits that Chinese input methods give.
    return parseJson(/^[-－\d０-９]/.test(text) ? text.normalize("NFKC") : text);
  } catch {
    return text;
  }
}
