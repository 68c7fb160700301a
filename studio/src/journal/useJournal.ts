import { useCallback, useSyncExternalStore } from "react";
import { journalOf, watch, type Journal } from "./watch";

/** An empty name gives an empty journal. */
export function useJournal(session: string): Journal {
  const subscribe = useCallback((onChange: () => void) => watch(session, onChange), [session]);
  return useSyncExternalStore(subscribe, () => journalOf(session));
}
