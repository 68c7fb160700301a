import { ApiError, send } from "./client";
import { parseJson } from "./json";
import { sessionPath } from "./sessions";
import type { RunEvent } from "./types";

const RETRY_MS = 1000;

/** An event, and how many records the session has with it. */
export type Placed = [RunEvent, number];

/**
 * Gives a run's events in batches until its result, and reconnects where it left off. Not `EventSource`,
 * which cannot send the token in a header. `cursor.id` is that of the last event seen.
 */
export async function follow(
  session: string,
  cursor: { id: string },
  signal: AbortSignal,
  onEvents: (events: Placed[]) => void,
) {
  for (;;) {
    try {
      const path = `${sessionPath(session)}/events?${new URLSearchParams({ after: cursor.id })}`;
      const { body } = await send("GET", path, undefined, signal);
      for await (const lines of linesOf(body)) {
        signal.throwIfAborted();
        const events: Placed[] = [];
        for (const line of lines) {
          if (line.startsWith("id: ")) cursor.id = line.slice(4);
          if (line.startsWith("data: ")) events.push([parseJson(line.slice(6)), parseInt(cursor.id)]);
        }
        onEvents(events);
        const last = events.at(-1)?.[0];
        if (last?.type === "error") throw new ApiError(last.error.message, "stream");
        if (last?.type === "result") return;
      }
    } catch (error) {
      if (signal.aborted || (error instanceof ApiError && !["down", "locked"].includes(error.code)))
        throw error;
    }
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}

/** The lines of whole events only, so that the cursor never gets ahead of the data. */
async function* linesOf(body: Response["body"]) {
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let piece = await reader?.read(); piece && !piece.done; piece = await reader?.read()) {
    rest += piece.value;
    const end = rest.lastIndexOf("\n\n");
    if (end < 0) continue;
    yield rest.slice(0, end).split("\n");
    rest = rest.slice(end + 2);
  }
}
