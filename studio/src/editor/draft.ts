/** The canvas outlives a reload, and closing the tab over unsaved work asks first. */

import { useCatalog } from "../api/catalog";
import { parseJson } from "../api/json";
import { toast } from "../ui/toast";
import { currentDocument, isDirty, load, useEditor } from "./store";

const DELAY_MS = 400;

export function keepDraft() {
  const key = `ferrule.draft:${useCatalog.getState().folder}`;
  try {
    const { document, file, ...kept } = parseJson(sessionStorage.getItem(key) ?? "");
    load(document, file, kept);
  } catch {
    sessionStorage.removeItem(key);
  }

  function keep() {
    const { file, saved, ran, nodes } = useEditor.getState();
    const identities = nodes.map(({ data }) => data.identity);
    try {
      sessionStorage.setItem(
        key,
        JSON.stringify({ document: currentDocument(), file, saved, ran, identities }),
      );
    } catch {
      sessionStorage.removeItem(key);
      if (isDirty()) toast("This workflow is too large to survive a reload. Save it first.");
    }
  }

  let timer: number | undefined;
  useEditor.subscribe(() => {
    clearTimeout(timer);
    timer = setTimeout(keep, DELAY_MS);
  });
  addEventListener("pagehide", keep);
  addEventListener("beforeunload", (event) => isDirty() && event.preventDefault());
}
