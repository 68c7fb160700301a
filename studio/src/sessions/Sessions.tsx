import { History, Play } from "lucide-react";
import { useState } from "react";
import { useCatalog } from "../api/catalog";
import { studioPath } from "../api/sessions";
import type { Session, Waiting } from "../api/types";
import { usePolled } from "../api/usePolled";
import { showTimeline, useLayout } from "../layout";
import { baseName, moment } from "../ui/format";
import { Status } from "../ui/Status";
import { runGraph } from "./actions";
import { Timeline } from "./Timeline";

const MAX_LISTED = 1000;
const LISTED_AT_FIRST = 100;

export function Sessions({ waiting }: { waiting: Waiting[] }) {
  const { graphs, folder: here } = useCatalog();
  const [limit, setLimit] = useState(LISTED_AT_FIRST);
  const [query, setQuery] = useState("");
  const sessions = usePolled<Session[]>(studioPath("sessions", { limit, query }));
  // Until one is picked, the latest is shown. It then stays, so that no Approve button is swapped for another.
  const [kept, setKept] = useState<string>();
  const usual = query ? kept : (sessions?.find(({ id }) => id === kept) ?? sessions?.[0])?.id;
  if (usual !== kept) setKept(usual);
  const chosen = useLayout((layout) => layout.timeline) || usual;
  return (
    <div className="sessions">
      <nav aria-label="Sessions">
        <input
          type="search"
          aria-label="Search sessions"
          placeholder="Search sessions"
          onChange={(event) => setQuery(event.target.value)}
        />
        {graphs.length > 0 && <h2 className="caption">Graphs</h2>}
        {graphs.map(({ name, inputs }) => (
          <button key={name} className="quiet graph" onClick={() => runGraph(name, inputs)}>
            <Play />
            <span className="name clipped">Run {name}</span>
          </button>
        ))}
        {waiting.length > 0 && <h2 className="caption">Waiting for you</h2>}
        {waiting.map(({ session, id, name, title }) => (
          <button key={`${session} ${id}`} className="quiet waiting" onClick={() => showTimeline(session)}>
            <span className="name clipped">{name}</span>
            <span className="muted clipped">
              {sessions?.find(({ id }) => id === session)?.title ?? title}
            </span>
          </button>
        ))}
        <h2 className="caption">Sessions</h2>
        {sessions?.map(({ id, title, status, updated, folder, user }) => (
          <button key={id} className="quiet" aria-current={id === chosen} onClick={() => showTimeline(id)}>
            <span className="name clipped">{title}</span>
            <span className="about">
              <Status status={status} />
              {moment(updated)}
            </span>
            <span className="muted clipped" title={folder ?? undefined}>
              {[folder && folder !== here && `in ${baseName(folder)}`, user && `for ${user}`]
                .filter(Boolean)
                .join(" ")}
            </span>
          </button>
        ))}
        {query && sessions?.length === 0 && <p className="muted">No session has that.</p>}
        {sessions?.length === LISTED_AT_FIRST && limit < MAX_LISTED && (
          <button className="quiet" onClick={() => setLimit(MAX_LISTED)}>
            Show older sessions
          </button>
        )}
      </nav>
      {chosen ? (
        <Timeline key={chosen} session={chosen} />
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
