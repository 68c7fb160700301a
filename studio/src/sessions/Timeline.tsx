import { CircleStop, MessageSquare, Pencil, Trash2, Undo2 } from "lucide-react";
import { cancel, studioPath } from "../api/sessions";
import type { Session } from "../api/types";
import { usePolled } from "../api/usePolled";
import { RunState } from "../journal/RunState";
import { totalUsage } from "../journal/step";
import { Tokens } from "../journal/Tokens";
import { useJournal } from "../journal/useJournal";
import { Passages } from "../ui/citations";
import { duration, moment } from "../ui/format";
import { IconButton } from "../ui/IconButton";
import { Status } from "../ui/Status";
import { report } from "../ui/toast";
import { useDeliberate } from "../ui/useDeliberate";
import { confirmDelete, fork, openInChat, rename, rewind } from "./actions";
import { Family } from "./Family";
import { Steps, type Cuts } from "./Steps";

export function Timeline({ session }: { session: string }) {
  const journal = useJournal(session);
  const { runs, run, about, error } = journal;
  const family = usePolled<Session[]>(studioPath("family", { session })) ?? [];
  const title = (family.find(({ id }) => id === session) ?? about)?.title ?? "";
  const [isLocked, act] = useDeliberate();
  const cuts: Cuts = {
    isLocked,
    fork: (at) => act(() => fork(session, at, journal)),
    rewind: (to) => act(() => rewind(session, to)),
  };
  return (
    <section className="timeline" aria-label="Timeline">
      <div className="toolbar">
        <h2 className="clipped spacer">{title}</h2>
        {run?.kind === "agent" && (
          <button className="quiet" onClick={() => openInChat(session, journal)}>
            <MessageSquare />
            Open in chat
          </button>
        )}
        {run && ["running", "paused"].includes(run.status) && (
          <IconButton icon={CircleStop} label="Stop the run" onClick={() => cancel(session).catch(report)} />
        )}
        <IconButton
          icon={Pencil}
          label="Rename session"
          onClick={() => rename(session, title).catch(report)}
        />
        <IconButton
          icon={Trash2}
          label="Delete session"
          onClick={() => confirmDelete(session).catch(report)}
        />
      </div>
      <div className="runs">
        <p className="facts muted">
          <span>
            Session <code>{session}</code>
          </span>
          {about?.folder && (
            <span>
              Folder <code>{about.folder}</code>
            </span>
          )}
          {about?.user && (
            <span>
              User <code>{about.user}</code>
            </span>
          )}
          {runs.length > 1 && <Tokens usage={totalUsage(runs.flatMap((run) => run.steps))} />}
        </p>
        {family.length > 1 && <Family members={family} current={session} />}
        <RunState journal={journal} />
        <Passages value={journal.passages}>
          {runs.map(({ at, position, status, detail, seconds, steps }, index) => (
            <article key={position} className="run">
              <header>
                <h3>Run {index + 1}</h3>
                <Status
                  status={index === runs.length - 1 && about?.status === "forked" ? "forked" : status}
                />
                <span className="figure">{moment(at)}</span>
                <span className="spacer" />
                <Tokens usage={totalUsage(steps)} />
                <span className="figure time">{seconds > 0 && duration(seconds)}</span>
                <IconButton
                  icon={Undo2}
                  label="Rewind to before this run"
                  disabled={isLocked}
                  onClick={() => cuts.rewind(position)}
                />
              </header>
              <Steps session={session} steps={steps} cuts={cuts} />
              {detail && <p className="problem">{detail}</p>}
            </article>
          ))}
        </Passages>
        {about && !runs.length && <p className="muted">Every run of this session has been rewound.</p>}
        {error && <p className="problem">{error.isGone ? "This session is gone." : error.message}</p>}
      </div>
    </section>
  );
}
