/** What a person can do to a whole session. */

import { parseJson } from "../api/json";
import * as api from "../api/sessions";
import type { Run } from "../api/types";
import type { Journal } from "../journal/watch";
import { showTimeline, useLayout } from "../layout";
import { Code } from "../ui/Code";
import { askText, choose, Form, show } from "../ui/dialogs";
import { count, gist } from "../ui/format";
import { messageOf, toast } from "../ui/toast";

export function openInChat(session: string, { elsewhere }: Journal) {
  if (elsewhere) toast(elsewhere, true);
  else useLayout.setState({ chat: session, chatOpen: true });
}

/** The chat follows, or the next message would go to the original. */
export async function fork(session: string, at: number, { run, elsewhere }: Journal) {
  const { id } = await api.fork(session, at);
  showTimeline(id);
  if (run?.kind === "agent" && !elsewhere) useLayout.setState({ chat: id });
  toast("This is the fork. The original is unchanged.");
}

export async function rewind(session: string, to: number) {
  const message = "The later steps stop counting. The files that they changed can be put back as they were.";
  const choices = { "Keep the files": "plain", "Restore the files": "primary" } as const;
  const answer = await choose("Rewind this session?", message, choices);
  if (!answer) return;
  const { restored, not_undone } = await api.rewind(session, to, answer === "Restore the files");
  if (!not_undone.length) return toast(`Rewound, and ${count(restored.length, "file")} restored.`);
  void show("Rewound, but not all could be undone", () => (
    <>
      <Code
        label="May have had effects that remain"
        value={not_undone.map(({ name, args }) => `${name} ${gist(args)}`).join("\n")}
      />
      {restored.length > 0 && <Code label="Restored" value={restored.join("\n")} />}
    </>
  ));
}

export async function rename(session: string, title: string) {
  const answer = await askText("Rename session", "Title", title, "Rename");
  if (answer !== undefined) await api.rename(session, answer);
}

export async function confirmDelete(session: string) {
  if (await choose("Delete this session?", "Its records are removed for good.", { Delete: "danger" })) {
    await api.remove(session);
    useLayout.setState({ timeline: "" });
  }
}

export async function runGraph(name: string, keys: string[], text = "", problem = ""): Promise<void> {
  const form = await show<FormData>(`Run ${name}`, (answer) => (
    <Form action="Run" onAnswer={answer}>
      <label className="stacked">
        Input, as a JSON object{keys.length > 0 && ` with any of: ${keys.join(", ")}`}
        <textarea name="input" data-focus spellCheck={false} defaultValue={text || "{}"} />
      </label>
      {problem && (
        <p className="problem" role="alert">
          {problem}
        </p>
      )}
    </Form>
  ));
  if (!form) return;
  const typed = String(form.get("input"));
  try {
    const path = `/v1/workflows/${encodeURIComponent(name)}/runs`;
    showTimeline((await api.change<Run>("POST", path, { inputs: parseJson(typed), wait: false })).session);
  } catch (error) {
    await runGraph(name, keys, typed, messageOf(error));
  }
}
