export function duration(seconds: number): string {
  if (seconds < 0.9995) return `${Math.max(1, Math.round(seconds * 1000))} ms`;
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  return `${Math.floor(seconds / 60)} min ${Math.floor(seconds % 60)} s`;
}

export function dollars(cost: number): string {
  if (cost > 0 && cost < 0.0001) return "< $0.0001";
  return `$${cost.toFixed(cost && cost < 1 ? 4 : 2)}`;
}

export function count(number: number, noun: string): string {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

export const baseName = (path: string) => path.split(/[\\/]/).at(-1) || path;

export function moment(epochSeconds: number): string {
  const date = new Date(epochSeconds * 1000);
  const isToday = date.toDateString() === new Date().toDateString();
  return date.toLocaleString(undefined, { dateStyle: isToday ? undefined : "medium", timeStyle: "short" });
}

export function asText(value: unknown): string {
  return typeof value === "string" ? value : (JSON.stringify(value, null, 2) ?? "");
}

/** Spells out the characters that could hide or reorder a part of what someone is asked to approve. */
export function revealed(text: string): string {
  return text.replace(/(?![\n\t])[\p{Cc}\p{Cf}]/gu, (mark) => `\\u{${mark.codePointAt(0)?.toString(16)}}`);
}

/** The start of a text, or of the first of several named values. */
export function gist(value: unknown): string {
  return asText(value && typeof value === "object" ? Object.values(value)[0] : value).slice(0, 300);
}
