import { useEffect, useState } from "react";
import { request } from "./client";
import { useChanges } from "./sessions";

const EVERY_MS = 2500;

/** Keeps an answer fresh while the tab can be seen. A failed request leaves the last answer standing. */
export function usePolled<T>(path: string, repeats = true): T | undefined {
  const [answer, setAnswer] = useState<T>();
  const changes = useChanges(({ count }) => count);
  useEffect(() => {
    const stop = new AbortController();
    let timer: number;
    async function poll() {
      const read = () => request<T>("GET", path, undefined, stop.signal).then(setAnswer);
      const isRead =
        !document.hidden &&
        (await read().then(
          () => true,
          () => false,
        ));
      if (!stop.signal.aborted && (repeats || !isRead)) timer = setTimeout(poll, EVERY_MS);
    }
    void poll();
    return () => {
      stop.abort();
      clearTimeout(timer);
    };
  }, [path, repeats, changes]);
  return answer;
}
