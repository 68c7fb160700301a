import { Fragment, type ReactNode } from "react";
import { create } from "zustand";
import { isComposing } from "./keys";
import { Modal } from "./Modal";

const useDialog = create<{ content: ReactNode; serial: number }>(() => ({ content: null, serial: 0 }));

/** Closes the dialog that is open, whose caller would otherwise wait for ever. */
let dismiss: (() => void) | undefined;

export function DialogHost() {
  const { content, serial } = useDialog();
  return <Fragment key={serial}>{content}</Fragment>;
}

/** Shows a dialog until it gives an answer. Closing it, or showing another, gives none. */
export function show<T>(title: string, body: (answer: (value?: T) => void) => ReactNode) {
  dismiss?.();
  return new Promise<T | undefined>((resolve) => {
    const answer = (value?: T) => {
      useDialog.setState({ content: null });
      resolve(value);
    };
    dismiss = answer;
    const content = (
      <Modal title={title} onClose={() => answer()}>
        {body(answer)}
      </Modal>
    );
    useDialog.setState(({ serial }) => ({ content, serial: serial + 1 }));
  });
}

/** `choices` maps each button's label to its look. */
export function choose<T extends string>(
  title: string,
  message: string,
  choices: Record<T, "primary" | "danger" | "plain">,
) {
  return show<T>(title, (answer) => (
    <>
      <p>{message}</p>
      <footer>
        <button data-focus onClick={() => answer()}>
          Cancel
        </button>
        {(Object.keys(choices) as T[]).map((label) => (
          <button key={label} className={choices[label]} onClick={() => answer(label)}>
            {label}
          </button>
        ))}
      </footer>
    </>
  ));
}

interface FormProps {
  action: string;
  onAnswer: (form?: FormData) => void;
  children: ReactNode;
}

export function Form({ action, onAnswer, children }: FormProps) {
  return (
    <form
      action={onAnswer}
      onKeyDown={(event) => event.key === "Enter" && isComposing(event) && event.preventDefault()}
    >
      {children}
      <footer>
        <button type="button" onClick={() => onAnswer()}>
          Cancel
        </button>
        <button className="primary">{action}</button>
      </footer>
    </form>
  );
}

export function askText(title: string, label: string, initial: string, action: string, problem = "") {
  return show<string>(title, (answer) => (
    <Form action={action} onAnswer={(form) => answer(form && String(form.get("text")).trim())}>
      <label className="stacked">
        {label}
        <input
          name="text"
          data-focus
          required
          autoComplete="off"
          spellCheck={false}
          defaultValue={initial}
          onFocus={(event) => event.target.select()}
        />
      </label>
      {problem && (
        <p className="problem" role="alert">
          {problem}
        </p>
      )}
    </Form>
  ));
}
