/** Opening and saving. Nothing unsaved is replaced, and nothing on disk overwritten, without asking. */

import { FileText, Sparkles } from "lucide-react";
import { useCatalog } from "../api/catalog";
import { ApiError, request } from "../api/client";
import { askText, choose, show } from "../ui/dialogs";
import { Picker } from "../ui/Picker";
import { toast } from "../ui/toast";
import { EMPTY, type Document } from "./document";
import { check, draft, forgetChecks } from "./checks";
import { mayLeaveRun } from "./run";
import { isDirty, load, useEditor, type OpenFile } from "./store";

const named = (path: string) => new URLSearchParams({ path });

export const listFiles = () => request<string[]>("GET", "/studio/files");
export const readRevision = (path: string) =>
  request<string | null>("GET", `/studio/revision?${named(path)}`);

async function mayReplaceCanvas(): Promise<boolean> {
  if (!isDirty()) return true;
  const message = `${useEditor.getState().file?.path ?? "This workflow"} has changes that are not saved.`;
  const answer = await choose("Save your changes?", message, { Discard: "danger", Save: "primary" });
  return answer === "Discard" || (answer === "Save" && (await save()));
}

async function replaceCanvas(document: Document, file: OpenFile | null) {
  if (!(await mayLeaveRun())) return;
  forgetChecks();
  load(document, file);
}

export async function newFile() {
  if (await mayReplaceCanvas()) await replaceCanvas(EMPTY, null);
}

export async function readFile(path: string) {
  const { document, file } = await request<{ document: Document; file: OpenFile }>(
    "GET",
    `/studio/file?${named(path)}`,
  );
  await replaceCanvas(document, file);
}

export async function openFile(path: string) {
  if (await mayReplaceCanvas()) await readFile(path);
}

export async function openExample(id: string) {
  if (await mayReplaceCanvas())
    await replaceCanvas(await request<Document>("GET", `/studio/examples/${id}`), null);
}

export async function browse() {
  const files = await listFiles();
  const choices = [
    ...files.map((path) => ({ id: path, label: path, group: "In this folder", icon: <FileText /> })),
    ...useCatalog.getState().examples.map(({ id, name, description }) => {
      return { id, label: name, detail: description, group: "Examples", icon: <Sparkles /> };
    }),
  ];
  const id = await show<string>("Open a workflow", (answer) => (
    <Picker label="Search workflows" choices={choices} onPick={answer} />
  ));
  if (id) await (files.includes(id) ? openFile(id) : openExample(id));
}

let isWriting = false;

async function write(path: string, revision: string | null): Promise<boolean> {
  if (isWriting) return false; // Its revision is about to be out of date.
  const [body, { opened }] = [draft(), useEditor.getState()];
  isWriting = true;
  try {
    const file = await request<OpenFile>("PUT", "/studio/file", { ...body, path, revision }).finally(
      () => (isWriting = false),
    );
    if (opened === useEditor.getState().opened)
      useEditor.setState({ file, saved: JSON.stringify(body.document) });
  } catch (error) {
    if (!(error instanceof ApiError) || error.code !== "file_changed") {
      void check().catch(() => {}); // Marks the input at fault, if there is one.
      throw error;
    }
    const current = await readRevision(path);
    const title = revision === null ? `${path} already exists` : `${path} has changed on disk`;
    const choices = { "Save under another name": "plain", Overwrite: "danger" } as const;
    const answer =
      current === null ? "Overwrite" : await choose(title, "Overwriting loses what it holds now.", choices);
    return answer === "Overwrite" ? write(path, current) : !!answer && saveAs();
  }
  toast(`Saved ${path}`);
  return true;
}

/** Whether it was saved. */
export async function save(): Promise<boolean> {
  const { file } = useEditor.getState();
  if (!file) return saveAs();
  if (file.comments) {
    const choices = { "Save under another name": "plain", "Save without them": "danger" } as const;
    const answer = await choose(`${file.path} has comments`, "The editor cannot keep them.", choices);
    if (answer !== "Save without them") return !!answer && saveAs();
  }
  return write(file.path, file.revision);
}

export async function saveAs(): Promise<boolean> {
  const { file, name } = useEditor.getState();
  const suggested = file?.path ?? `${name.toLowerCase().replace(/[^\p{L}\p{N}]+/gu, "-") || "workflow"}.yaml`;
  const path = await askText("Save as", "File name, ending in .yaml or .json", suggested, "Save");
  return !!path && write(/\.(ya?ml|json)$/i.test(path) ? path : `${path}.yaml`, null);
}
