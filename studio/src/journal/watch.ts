/** Keeps up with a session's journal, whoever writes to it. All views of one session share one reading. */

import { ApiError, request } from "../api/client";
import { follow, type Placed } from "../api/events";
import { studioPath, useChanges } from "../api/sessions";
import type { JournalRecord, Passage, Run, Session } from "../api/types";
import { messageOf } from "../ui/toast";
import { hear, overhear, QUIET, type Live } from "./live";
import { toRuns, type RunSteps } from "./runs";

const LOOK_EVERY_MS = 1000;
const MIN_FRAME_MS = 30;

interface Standing {
  about?: Session;
  /** The latest, as the server sums it up. */
  run?: Run | null;
  /** Why it cannot go on in this studio, if it cannot. */
  elsewhere: string;
  passages: Passage[];
}

export interface Journal extends Standing {
  runs: RunSteps[];
  live: Live;
  /** By the name of the node that it came from. */
  heard: Map<string, Live>;
  error?: { message: string; isGone: boolean };
}

export const BLANK: Journal = { elsewhere: "", passages: [], runs: [], live: QUIET, heard: new Map() };

class Reading {
  shown = BLANK;
  readonly listeners = new Set<() => void>();
  readonly stop = new AbortController();
  private journal = BLANK;
  private records: JournalRecord[] = [];
  private stamp = "";
  private gathered = "";
  private frame?: number;
  private frameMs = 0;

  constructor(private session: string) {
    void this.keepUp();
  }

  private async keepUp() {
    while (!this.stop.signal.aborted) {
      const next = nextLook();
      try {
        await this.look();
        // The events of a nested run come by way of the run around it.
        if (this.journal.run?.status === "running" && !this.session.includes("~")) await this.listen();
      } catch (error) {
        const isGone = error instanceof ApiError && error.code === "session_not_found";
        if (isGone) this.forget();
        this.stamp = "";
        this.update({ error: { message: messageOf(error), isGone } });
      }
      await next;
    }
  }

  private forget() {
    [this.journal, this.records, this.stamp, this.gathered] = [BLANK, [], "", ""];
  }

  private async look(): Promise<void> {
    type Answer = Standing & { about: Session; stamp: string; records: JournalRecord[] };
    const path = studioPath("journal", {
      session: this.session,
      after: this.records.length,
      seen: this.stamp,
    });
    const answer = await request<Answer | undefined>("GET", path, undefined, this.stop.signal);
    if (!answer) return;
    const { stamp, records, ...standing } = answer;
    if (this.records.length && standing.about.created !== this.journal.about?.created) {
      this.forget(); // It was deleted, and another session has its name.
      return this.look();
    }
    this.records = this.records.concat(records);
    this.stamp = stamp;
    this.update({ ...standing, live: QUIET, error: undefined });
  }

  private async listen() {
    // A node's text may have begun many records ago, while other nodes went on.
    const start = this.records.findLastIndex(({ type }) => type === "graph_started");
    const cursor = { id: String(start < 0 ? this.records.length : start) };
    await follow(this.session, cursor, this.stop.signal, (events) => this.take(events));
    this.stamp = "";
    await this.look();
  }

  private take(events: Placed[]) {
    let { live } = this.journal;
    const heard = new Map(this.journal.heard);
    for (const [event, count] of events) {
      if (event.type === "node_started") heard.delete(event.node);
      if (event.type === "nested")
        heard.set(event.source, overhear(heard.get(event.source) ?? QUIET, event.event));
      if ("at" in event && count > this.records.length) this.records.push(event);
      live = hear(live, event);
    }
    this.update({ live, heard });
  }

  /** Gathering a long session takes a while, so it is done less often, and the page stays usable. */
  private update(change: Partial<Journal>) {
    this.journal = { ...this.journal, ...change };
    this.frame ??= setTimeout(() => {
      const began = performance.now();
      const isRunning = this.journal.run?.status === "running";
      const version = `${this.records.length} ${isRunning}`;
      if (version !== this.gathered)
        this.journal = { ...this.journal, runs: toRuns(this.records, isRunning) };
      [this.shown, this.gathered, this.frame] = [this.journal, version, undefined];
      this.listeners.forEach((listener) => listener());
      this.frameMs = Math.max(MIN_FRAME_MS, 4 * (performance.now() - began));
    }, this.frameMs);
  }
}

/** After this tab's next change to any session, or in a moment if the tab can be seen. */
function nextLook() {
  return new Promise<void>((resolve) => {
    const done = () => {
      clearInterval(timer);
      unsubscribe();
      resolve();
    };
    const timer = setInterval(() => document.hidden || done(), LOOK_EVERY_MS);
    const unsubscribe = useChanges.subscribe(done);
  });
}

const readings = new Map<string, Reading>();

/** Blank until someone watches it. */
export const journalOf = (session: string) => readings.get(session)?.shown ?? BLANK;

/** Returns a function that ends the watch. */
export function watch(session: string, onChange: () => void) {
  if (!session) return () => {};
  const reading = readings.get(session) ?? new Reading(session);
  readings.set(session, reading);
  reading.listeners.add(onChange);
  return () => {
    reading.listeners.delete(onChange);
    if (reading.listeners.size) return;
    reading.stop.abort();
    readings.delete(session);
  };
}
