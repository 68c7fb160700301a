/** What the server finds wrong with the canvas, and what a person must read before it runs. */

import { create } from "zustand";
import { request } from "../api/client";
import { choose } from "../ui/dialogs";
import { currentDocument, useEditor } from "./store";

interface Problem {
  node: string;
  port: string;
  message: string;
}

type Findings = Record<"problems" | "warnings" | "cautions", Problem[]>;

export const useChecks = create<Omit<Findings, "cautions">>(() => ({ problems: [], warnings: [] }));

const acknowledged = new Set<string>();
let checks = 0;
/** A workflow in the making is not nagged. Once problems are asked for, they stay until they are mended. */
let wantsProblems = false;

export const draft = () => ({ document: currentDocument(), source: useEditor.getState().file?.path });
export const examine = (body: object) => request<Findings>("POST", "/studio/check", body);

export async function check({ quietly = false } = {}) {
  wantsProblems ||= !quietly;
  const number = ++checks;
  const found = await examine(draft());
  if (number === checks) {
    wantsProblems &&= found.problems.length > 0;
    useChecks.setState({ problems: wantsProblems ? found.problems : [], warnings: found.warnings });
  }
  return found;
}

export function forgetChecks() {
  checks++;
  wantsProblems = false;
  useChecks.setState({ problems: [], warnings: [] });
}

/** A file may be someone else's, so where keys go and what tools can reach is shown once before it runs. */
export async function acknowledge(cautions: Problem[]): Promise<boolean> {
  const lines = cautions.map(({ node, port, message }) => `${node}.${port}: ${message}`);
  const unseen = lines.filter((line) => !acknowledged.has(line));
  if (unseen.length && !(await choose("Before this runs", unseen.join("\n"), { Run: "primary" })))
    return false;
  unseen.forEach((line) => acknowledged.add(line));
  return true;
}
