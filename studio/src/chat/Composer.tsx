import { ArrowUp, CircleStop, Paperclip, X } from "lucide-react";
import { useEffect, useRef, useState, type KeyboardEvent, type SyntheticEvent } from "react";
import { IconButton } from "../ui/IconButton";
import { isComposing } from "../ui/keys";
import { report } from "../ui/toast";

const DRAFT = "ferrule.message";

interface Props {
  running: boolean;
  onSend: (text: string, files: File[]) => Promise<void>;
  onStop: () => void;
}

export function Composer({ running, onSend, onStop }: Props) {
  const [text, setText] = useState(() => sessionStorage.getItem(DRAFT) ?? "");
  const [files, setFiles] = useState<File[]>([]);
  const picker = useRef<HTMLInputElement>(null);
  const ready = !running && text.trim() !== "";
  useEffect(() => {
    if (text.length < 1_000_000) sessionStorage.setItem(DRAFT, text);
  }, [text]);

  function submit() {
    if (!ready) return;
    setText("");
    setFiles([]);
    onSend(text, files).catch((error) => {
      setText((since) => text + since);
      setFiles((since) => [...files, ...since]);
      report(error);
    });
  }

  function onKeyDown(event: KeyboardEvent) {
    if (event.key !== "Enter" || event.shiftKey || isComposing(event)) return;
    event.preventDefault();
    submit();
  }

  function attach(event: SyntheticEvent, given: FileList | null) {
    if (!given?.length) return;
    event.preventDefault();
    setFiles([...files, ...given]);
  }

  return (
    <div
      className="composer"
      onDragOver={(event) => event.dataTransfer.types.includes("Files") && event.preventDefault()}
      onDrop={(event) => attach(event, event.dataTransfer.files)}
    >
      {files.length > 0 && (
        <ul className="files" aria-label="Attachments">
          {files.map((file, index) => (
            <li key={index} className="chip file">
              <span className="clipped">{file.name}</span>
              <IconButton
                icon={X}
                label={`Remove ${file.name}`}
                onClick={() => setFiles(files.toSpliced(index, 1))}
              />
            </li>
          ))}
        </ul>
      )}
      <input
        ref={picker}
        type="file"
        multiple
        hidden
        onChange={(event) => {
          attach(event, event.target.files);
          event.target.value = "";
        }}
      />
      <IconButton icon={Paperclip} label="Attach files" onClick={() => picker.current?.click()} />
      <textarea
        rows={1}
        aria-label="Message"
        placeholder="Write a message"
        value={text}
        onChange={(event) => setText(event.target.value)}
        onKeyDown={onKeyDown}
        // Office programs put a picture of the copied text beside it.
        onPaste={(event) =>
          event.clipboardData.getData("text/plain") || attach(event, event.clipboardData.files)
        }
      />
      {running ? (
        <IconButton icon={CircleStop} label="Stop the reply" onClick={onStop} />
      ) : (
        <IconButton
          icon={ArrowUp}
          label="Send"
          shortcut="Enter"
          className="primary"
          disabled={!ready}
          onClick={submit}
        />
      )}
    </div>
  );
}
