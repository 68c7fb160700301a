import { History, SquarePen } from "lucide-react";
import { useLayoutEffect, useMemo, useRef } from "react";
import { useCatalog } from "../api/catalog";
import { cancel, change } from "../api/sessions";
import type { Run } from "../api/types";
import { RunState } from "../journal/RunState";
import { toRuns } from "../journal/steps";
import { useJournal } from "../journal/useJournal";
import { showTimeline, useLayout } from "../layout";
import { IconButton } from "../ui/IconButton";
import { Status } from "../ui/Status";
import { report } from "../ui/toast";
import { Composer } from "./Composer";
import { Greeting } from "./Greeting";
import { Reply, Turn } from "./Turn";

const NEAR_THE_END = 60;

export function Chat({ hidden }: { hidden: boolean }) {
  const model = useCatalog((catalog) => catalog.chat.model);
  const session = useLayout((layout) => layout.chat);
  const journal = useJournal(session);
  const { records, run, text, reasoning, notice, error } = journal;
  const runs = useMemo(() => toRuns(records), [records]);
  const running = run?.status === "running";
  const isNew = !session || error?.isGone;

  // It follows new text only for a reader who has not scrolled back.
  const log = useRef<HTMLDivElement>(null);
  const following = useRef(true);
  useLayoutEffect(() => {
    if (following.current) log.current?.scrollTo(0, log.current.scrollHeight);
  }, [journal, hidden]);

  async function send(prompt: string) {
    const body = { prompt, session: isNew ? null : session, wait: false };
    const started = await change<Run>("POST", "/v1/agents/chat/runs", body);
    following.current = true;
    useLayout.setState({ chat: started.session });
  }

  return (
    <aside className="chat" aria-label="Chat" hidden={hidden}>
      <div className="toolbar">
        <h2>Chat</h2>
        <span className="muted clipped spacer" title={model}>
          {model}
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
        {runs.map((turn, index) => (
          <Turn key={index} run={turn} />
        ))}
        <Reply text={text} reasoning={reasoning} />
        {running && !text && <Status status="running" detail={notice || "Working"} />}
        {run && <RunState run={run} />}
        {error && !error.isGone && <p className="problem">{error.message}</p>}
      </div>
      <Composer running={running} onSend={send} onStop={() => cancel(session).catch(report)} />
    </aside>
  );
}
