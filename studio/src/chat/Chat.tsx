import { History, SquarePen } from "lucide-react";
import { useLayoutEffect, useRef, useState } from "react";
import { useCatalog } from "../api/catalog";
import { cancel, change } from "../api/sessions";
import type { Run } from "../api/types";
import { RunState } from "../journal/RunState";
import { useJournal } from "../journal/useJournal";
import { showTimeline, useLayout } from "../layout";
import { Passages } from "../ui/citations";
import { Code } from "../ui/Code";
import { IconButton } from "../ui/IconButton";
import { Status } from "../ui/Status";
import { report } from "../ui/toast";
import { encodeFiles } from "./attachments";
import { Composer } from "./Composer";
import { Greeting } from "./Greeting";
import { Reply, Turn } from "./Turn";

const NEAR_THE_END = 60;

export function Chat({ hidden }: { hidden: boolean }) {
  const model = useCatalog((catalog) => catalog.chat.model);
  const session = useLayout((layout) => layout.chat);
  const journal = useJournal(session);
  const { runs, run, about, live, error } = journal;
  /** From the click on Send until the run has a session. Aborting it stops the run. */
  const [sending, setSending] = useState<AbortController>();
  const running = !!sending || run?.status === "running";
  const isNew = !session || error?.isGone;

  // It follows new text only for a reader who has not scrolled back.
  const log = useRef<HTMLDivElement>(null);
  const following = useRef(true);
  useLayoutEffect(() => {
    if (following.current) log.current?.scrollTo(0, log.current.scrollHeight);
  }, [journal, hidden]);

  async function send(prompt: string, files: File[]) {
    const stop = new AbortController();
    setSending(stop);
    try {
      const body = { prompt, session: isNew ? null : session, attachments: await encodeFiles(files) };
      const started = await change<Run>("POST", "/studio/chat", body);
      following.current = true;
      useLayout.setState({ chat: started.session });
      if (stop.signal.aborted) await cancel(started.session).catch(report);
    } finally {
      setSending(undefined);
    }
  }

  return (
    <aside className="chat" aria-label="Chat" hidden={hidden}>
      <div className="toolbar">
        <h2>Chat</h2>
        <span className="muted clipped spacer" title={about?.title}>
          {about?.title ?? model}
        </span>
        <IconButton
          icon={History}
          label="Timeline of this chat"
          disabled={isNew}
          onClick={() => showTimeline(session)}
        />
        <IconButton
          icon={SquarePen}
          label="New chat"
          disabled={isNew}
          onClick={() => useLayout.setState({ chat: "" })}
        />
      </div>
      <div
        ref={log}
        className="log"
        role="log"
        aria-label="Conversation"
        aria-busy={running}
        onScroll={({ currentTarget: { scrollTop, scrollHeight, clientHeight } }) => {
          following.current = scrollHeight - scrollTop - clientHeight < NEAR_THE_END;
        }}
      >
        {isNew && <Greeting />}
        <Passages value={journal.passages}>
          {runs.map((turn) => (
            <Turn key={`${session} ${turn.position}`} session={session} run={turn} />
          ))}
        </Passages>
        {live.output ? <Code value={live.output} /> : <Reply text={live.text} reasoning={live.reasoning} />}
        {running && !live.text && <Status status="running" detail={live.notice || "Working"} />}
        {!sending && <RunState journal={journal} />}
        {error && !error.isGone && <p className="problem">{error.message}</p>}
      </div>
      <Composer
        running={running}
        onSend={send}
        onStop={() => (sending ? sending.abort() : cancel(session).catch(report))}
      />
    </aside>
  );
}
