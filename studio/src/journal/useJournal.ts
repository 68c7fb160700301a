import { useEffect, useState } from "react";
import { ApiError } from "../api/client";
import { follow } from "../api/events";
import { noteChange, readRecords, readRun, useChanges } from "../api/sessions";
import type { JournalRecord, Run, RunEvent } from "../api/types";
import { messageOf } from "../ui/toast";

export interface Journal {
  session: string;
  records: JournalRecord[];
  run?: Run | null;
  /** The reply that is being written. */
  text: string;
  reasoning: string;
  notice: string;
  error?: { message: string; isGone: boolean };
}

const QUIET = { text: "", reasoning: "", notice: "" };
const blank = (session: string): Journal => ({ session, records: [], ...QUIET });

function apply(journal: Journal, event: RunEvent): Journal {
  switch (event.type) {
    case "text_delta":
      return { ...journal, text: journal.text + event.text, notice: "" };
    case "reasoning_delta":
      return { ...journal, reasoning: journal.reasoning + event.text, notice: "" };
    case "notice":
      return { ...journal, notice: event.text };
    case "text_reset":
      return { ...journal, ...QUIET };
    case "result":
      return { ...journal, ...QUIET, run: event };
    default:
      return "at" in event ? { ...journal, ...QUIET, records: [...journal.records, event] } : journal;
  }
}

/** A session's records, and its run as it goes on. An empty name gives an empty journal. */
export function useJournal(session: string): Journal {
  const [journal, setJournal] = useState(blank(session));
  const changes = useChanges(({ count }) => count);
  useEffect(() => {
    const stop = new AbortController();
    async function read() {
      const run = await readRun(session, stop.signal);
      const records = await readRecords(session, stop.signal);
      setJournal({ session, records, run, ...QUIET });
      // An unfinished run may be going on in another process. A nested one is told of by the run around it.
      if (!run || !["running", "unfinished"].includes(run.status) || session.includes("~")) return;
      const cursor = { id: String(records.length) };
      await follow(session, cursor, stop.signal, (events) =>
        setJournal((before) => events.reduce(apply, before)),
      );
      if (cursor.id !== String(records.length)) noteChange();
    }
    if (session) {
      read().catch((error) => {
        const isGone = error instanceof ApiError && error.code === "session_not_found";
        if (stop.signal.aborted) return;
        setJournal((before) => ({
          ...(before.session === session && !isGone ? before : blank(session)),
          error: { message: messageOf(error), isGone },
        }));
      });
    }
    return () => stop.abort();
  }, [session, changes]);
  return journal.session === session ? journal : blank(session);
}
