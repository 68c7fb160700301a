/** JSON whose long whole numbers stay exact. A float would make 1234567890123456789 into another id. */

declare global {
  interface JSON {
    rawJSON(text: string): object;
  }
}

/** Such a number becomes an object that `JSON.stringify` writes as it was read. */
export function parseJson(text: string) {
  // A reviver is many times slower, and most texts need none.
  return JSON.parse(text, /\d{16}|\de\+?\d/i.test(text) ? keepExact : undefined);
}

function keepExact(_key: string, value: unknown, context?: { source: string }) {
  const isLong = typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER;
  return isLong ? JSON.rawJSON(context?.source ?? "") : value;
}
