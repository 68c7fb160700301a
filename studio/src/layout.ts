/** What this tab is showing. It survives a reload. */

import { create } from "zustand";
import { createJSONStorage, persist } from "zustand/middleware";

interface Layout {
  view: "editor" | "sessions";
  chatOpen: boolean;
  /** The sessions in the chat and in the timeline. */
  chat: string;
  timeline: string;
}

export const useLayout = create<Layout>()(
  persist((): Layout => ({ view: "editor", chatOpen: innerWidth >= 1100, chat: "", timeline: "" }), {
    name: "ferrule.layout",
    storage: createJSONStorage(() => sessionStorage),
  }),
);

export const showTimeline = (session: string) => useLayout.setState({ view: "sessions", timeline: session });
