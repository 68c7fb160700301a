import "@xyflow/react/base.css";
import "./styles/base.css";
import "./styles/parts.css";
import "./styles/app.css";
import "./styles/editor.css";
import "./styles/sessions.css";

import { KeyRound } from "lucide-react";
import { createRoot } from "react-dom/client";
import { useCatalog, type Catalog } from "./api/catalog";
import { enter, request } from "./api/client";
import { App } from "./App";
import { keepDraft } from "./editor/draft";
import { Boundary } from "./ui/Boundary";
import { messageOf } from "./ui/toast";

const root = createRoot(document.getElementById("root") as HTMLElement);

const notice = (title: string, text: string) => (
  <div className="app">
    <div className="blank">
      <KeyRound />
      <h2>{title}</h2>
      <p>{text}</p>
    </div>
  </div>
);

async function open() {
  await enter();
  if (useCatalog.getState().types) return;
  try {
    useCatalog.setState(await request<Catalog>("GET", "/studio/catalog"));
  } catch (error) {
    return root.render(notice("The studio is locked", messageOf(error)));
  }
  keepDraft();
  root.render(
    <Boundary fallback={notice("The page has failed", "Reload it. Your canvas is kept.")}>
      <App />
    </Boundary>,
  );
}

// Pasting a new link into an open tab changes only the part after #, and loads nothing.
addEventListener("hashchange", open);
void open();
