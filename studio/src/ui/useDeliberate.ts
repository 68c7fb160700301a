import { useEffect, useState } from "react";
import { report } from "./toast";

/** Longer than the gap in a slow double click. */
const SETTLE_MS = 700;

/**
 * For buttons whose effect cannot be taken back. They are locked while their action is under way, and for a
 * moment after they appear or `subject` changes: a click then was meant for whatever stood there before.
 */
export function useDeliberate(subject = "") {
  const [settled, setSettled] = useState<string>();
  const [isActing, setActing] = useState(false);
  useEffect(() => {
    const timer = setTimeout(() => setSettled(subject), SETTLE_MS);
    return () => clearTimeout(timer);
  }, [subject]);

  function act(action: () => Promise<unknown>) {
    setActing(true);
    action()
      .catch(report)
      .finally(() => setActing(false));
  }
  return [isActing || settled !== subject, act] as const;
}
