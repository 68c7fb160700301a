/** The ids of passages in a reply, as buttons that open them. An id that no search returned stays text. */

import type { PhrasingContent, Root } from "mdast";
import { findAndReplace } from "mdast-util-find-and-replace";
import { createContext, useContext, type ReactNode } from "react";
import type { Passage } from "../api/types";
import { show } from "./dialogs";
import { baseName } from "./format";

export const CITED = "#cited-";
export const Passages = createContext<Passage[]>([]);

export const linkCitations = (passages: Passage[]) => () => (tree: Root) => {
  const link = (value: string): PhrasingContent | false =>
    passages.some(({ id }) => id === value.toLowerCase()) && {
      type: "link",
      url: CITED + value.toLowerCase(),
      children: [{ type: "text", value }],
    };
  if (passages.length)
    findAndReplace(tree, [/(?<![\da-z])s[\da-f]{6}(?![\da-z])/gi, link], { ignore: "link" });
};

export function Citation({ id, children }: { id: string; children: ReactNode }) {
  const passage = useContext(Passages).find((passage) => passage.id === id);
  if (!passage) return <span>{children}</span>;
  const page = passage.page === null ? "" : `, page ${passage.page}`;
  const open = () => show(passage.path + page, () => <p className="passage">{passage.text}</p>);
  return (
    <button className="citation" title="Show the passage" onClick={open}>
      {baseName(passage.path) + page}
    </button>
  );
}
