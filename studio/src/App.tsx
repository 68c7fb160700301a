import { History, Keyboard, PanelRight, Workflow } from "lucide-react";
import { useCatalog } from "./api/catalog";
import { useServer } from "./api/client";
import type { Waiting } from "./api/types";
import { usePolled } from "./api/usePolled";
import { Chat } from "./chat/Chat";
import { Editor } from "./editor/Editor";
import { showShortcuts } from "./editor/shortcuts";
import { useLayout } from "./layout";
import logo from "./logo.svg";
import { Sessions } from "./sessions/Sessions";
import { Banner } from "./ui/Banner";
import { DialogHost } from "./ui/dialogs";
import { baseName } from "./ui/format";
import { IconButton } from "./ui/IconButton";
import { ThemeButton } from "./ui/ThemeButton";
import { ToastHost } from "./ui/toast";

const TROUBLE = {
  down: "The studio's server does not answer. Your work stays in this tab: start ferrule studio again.",
  locked: "The studio was restarted. Open its new link, in this tab or another, to go on.",
};

export function App() {
  const { view, chatOpen } = useLayout();
  const folder = useCatalog((catalog) => catalog.folder);
  const server = useServer(({ state }) => state);
  const waiting = usePolled<Waiting[]>("/v1/approvals") ?? [];
  const tab = (name: typeof view) => ({
    className: "quiet",
    "aria-current": view === name,
    onClick: () => useLayout.setState({ view: name }),
  });
  return (
    <div className="app">
      <header className="top">
        <h1>
          <img src={logo} alt="" />
          Ferrule <span className="muted">Studio</span>
        </h1>
        <nav aria-label="Views">
          <button {...tab("editor")}>
            <Workflow />
            Editor
          </button>
          <button {...tab("sessions")}>
            <History />
            Sessions
            {waiting.length > 0 && (
              <span className="count" title="Waiting for you">
                {waiting.length}
              </span>
            )}
          </button>
        </nav>
        <span className="folder muted clipped" title={folder}>
          {baseName(folder)}
        </span>
        <IconButton icon={Keyboard} label="Keyboard shortcuts" onClick={showShortcuts} />
        <ThemeButton />
        <IconButton
          icon={PanelRight}
          label="Show the chat"
          aria-pressed={chatOpen}
          onClick={() => useLayout.setState({ chatOpen: !chatOpen })}
        />
      </header>
      {server !== "up" && <Banner text={TROUBLE[server]} />}
      <div className="below">
        <main>
          <Editor active={view === "editor"} />
          {view === "sessions" && <Sessions waiting={waiting} />}
        </main>
        <Chat hidden={!chatOpen} />
      </div>
      <DialogHost />
      <ToastHost />
    </div>
  );
}
