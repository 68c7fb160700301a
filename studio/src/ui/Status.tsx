import {
  Ban,
  Check,
  CircleAlert,
  CircleDashed,
  Clock,
  GitFork,
  Hand,
  LoaderCircle,
  type LucideIcon,
} from "lucide-react";

const LOOKS: Record<string, [LucideIcon, string]> = {
  running: [LoaderCircle, "Running"],
  completed: [Check, "Done"],
  paused: [Hand, "Waiting"],
  failed: [CircleAlert, "Failed"],
  limited: [CircleAlert, "Limit reached"],
  cancelled: [Ban, "Stopped"],
  denied: [Ban, "Denied"],
  approved: [Clock, "Approved, not yet run"],
  queued: [Clock, "Not started"],
  ready: [Clock, "Ready to go on"],
  dropped: [Ban, "Dropped"],
  interrupted: [CircleAlert, "Interrupted"],
  abandoned: [CircleAlert, "Interrupted, not run again"],
  stale: [CircleDashed, "Out of date"],
  forked: [GitFork, "Forked"],
  skipped: [CircleDashed, "Skipped"],
  unfinished: [CircleDashed, "Unfinished"],
  rewound: [CircleDashed, "Rewound"],
};

/** `detail` replaces the word for the eye. A screen reader gets both. */
export function Status({ status, detail }: { status: string; detail?: string }) {
  const [Icon, word] = LOOKS[status] ?? [CircleDashed, status];
  return (
    <span className={`status ${status}`} title={word}>
      <Icon />
      <span className={detail === undefined ? undefined : "unseen"}>{word}</span>
      {detail}
    </span>
  );
}
