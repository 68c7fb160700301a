/** A bare address runs to the next space, and Chinese, Japanese and Korean text has none after one. */

import type { Parent, PhrasingContent, Root, RootContent } from "mdast";

const PUNCTUATION = "。，、；：！？（）「」『』【】《》〈〉“”‘’…．";
const SCRIPTS = "\\p{sc=Han}\\p{sc=Hangul}\\p{sc=Hiragana}\\p{sc=Katakana}";
// A host ends where such a script begins. A path may be written in one.
const ADDRESS = new RegExp(
  `((?:https?://|www\\.)(?:[\\w.:-]*[a-z\\d](?=[${SCRIPTS}]+(?![${SCRIPTS}./]))|[^${PUNCTUATION}]+))`,
  "iu",
);

export const endLinksAtCjk = () => (tree: Root) => mend(tree);

function mend(parent: Parent) {
  parent.children = parent.children.flatMap((node): RootContent[] => {
    const only = node.type === "link" && node.children.length === 1 ? node.children[0] : undefined;
    const isBare = only?.type === "text" && only.position?.start.offset === node.position?.start.offset;
    if (isBare && ADDRESS.test(only.value)) return only.value.split(ADDRESS).map(toNode);
    if ("children" in node) mend(node);
    return [node];
  });
}

/** `split` puts the addresses at the odd places. */
function toNode(value: string, place: number): PhrasingContent {
  const url = /^www\./i.test(value) ? `http://${value}` : value;
  return place % 2 ? { type: "link", url, children: [{ type: "text", value }] } : { type: "text", value };
}
