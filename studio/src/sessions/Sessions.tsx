import { History } from "lucide-react";
import { useState } from "react";
import type { Session, Waiting } from "../api/types";
import { usePolled } from "../api/usePolled";
import { showTimeline, useLayout } from "../layout";
import { moment } from "../ui/format";
import { Status } from "../ui/Status";
import { Timeline } from "./Timeline";

const MAX_LISTED = 1000;
const LISTED_AT_FIRST = 100;

export function Sessions({ waiting }: { waiting: Waiting[] }) {
  const [limit, setLimit] = useState(LISTED_AT_FIRST);
  const sessions = usePolled<Session[]>(`/v1/sessions?limit=${limit}`);
  // Until one is picked, the latest is shown. It then stays, so that no Approve button is swapped for another.
  const [kept, setKept] = useState<string>();
  const usual = (sessions?.find(({ id }) => id === kept) ?? sessions?.[0])?.id;
  if (usual !== kept) setKept(usual);
  const chosen = useLayout((layout) => layout.timeline) || usual;
  return (
    <div className="sessions">
      <nav aria-label="Sessions">
        {waiting.length > 0 && <h2 className="caption">Waiting for you</h2>}
        {waiting.map(({ session, id, name, title }) => (
          <button key={`${session} ${id}`} className="quiet waiting" onClick={() => showTimeline(session)}>
            <span className="name clipped">{name}</span>
            <span className="muted clipped">{title}</span>
          </button>
        ))}
        <h2 className="caption">Sessions</h2>
        {sessions?.map(({ id, title, status, updated }) => (
          <button key={id} className="quiet" aria-current={id === chosen} onClick={() => showTimeline(id)}>
            <span className="name clipped">{title || id}</span>
            <span className="about">
              <Status status={status} />
              {moment(updated)}
            </span>
          </button>
        ))}
        {sessions?.length === LISTED_AT_FIRST && limit < MAX_LISTED && (
          <button className="quiet" onClick={() => setLimit(MAX_LISTED)}>
            Show older sessions
          </button>
        )}
      </nav>
      {chosen ? (
        <Timeline key={chosen} session={chosen} title={sessions?.find(({ id }) => id === chosen)?.title} />
      ) : (
        sessions && (
          <div className="blank">
            <History />
            <h2>No sessions yet</h2>
            <p>Run a workflow or send a message, and every step of it is kept here.</p>
          </div>
        )
      )}
    </div>
  );
}
