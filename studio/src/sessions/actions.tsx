/** What a person can do to a whole session. */

import { ApiError } from "../api/client";
import { parseJson } from "../api/json";
import * as api from "../api/sessions";
import type { Rewind, Run } from "../api/types";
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
  const files = answer === "Restore the files";
  const done = await api.rewind(session, to, { files }).catch(async (error) => {
    if (!(error instanceof ApiError) || error.code !== "files_changed") throw error;
    const goOn = await choose("Some files have changed", error.message, { "Restore the others": "primary" });
    return goOn && api.rewind(session, to, { files, keep_changed: true });
  });
  if (done) tellOfRewind(done);
}

function tellOfRewind({ restored, not_undone, kept, left_out, set_aside }: Rewind) {
  const remains = Object.entries({
    "Calls whose effects may remain": not_undone.map(({ name, args }) => `${name} ${gist(args)}`),
    "Left as they are, since they have changed": kept,
    "Not restored, since there is no copy": left_out,
    "What was replaced is in": set_aside ? [set_aside] : [],
  }).filter(([, lines]) => lines.length);
  const title = `Rewound, and ${count(restored.length, "file")} restored`;
  if (!remains.length) return toast(title);
  void show(title, () =>
    remains.map(([label, lines]) => <Code key={label} label={label} value={lines.join("\n")} />),
  );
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
    const inputs = parseJson(typed);
    if (!typed.trim().startsWith("{"))
      throw new Error(`Write an object, such as {"${keys[0] ?? "key"}": ${typed}}.`);
    const path = `/v1/workflows/${encodeURIComponent(name)}/runs`;
    showTimeline((await api.change<Run>("POST", path, { inputs, wait: false })).session);
  } catch (error) {
    await runGraph(name, keys, typed, messageOf(error));
  }
}
