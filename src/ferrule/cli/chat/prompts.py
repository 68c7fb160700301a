"""Where a chat's messages come from: a line editor on a terminal, or the lines of a pipe."""

import contextlib
import io
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from prompt_toolkit import PromptSession, search
from prompt_toolkit.application import run_in_terminal
from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.history import FileHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent

from ferrule.cli.chat.screen import ChatScreen
from ferrule.cli.options import MAX_INPUT_BYTES
from ferrule.errors import ConfigError
from ferrule.models.presets import PRESETS
from ferrule.runtime.paths import data_folder
from ferrule.runtime.protected import protect_key
from ferrule.runtime.secrets import hide_secrets
from ferrule.text.decoding import encoding_of
from ferrule.text.safe import storable

MAX_HISTORY_ENTRIES = 1000
MAX_HISTORY_ENTRY_CHARS = 10_000


class _History(FileHistory):
    """Private and without keys. A chat goes on without it where it cannot be kept."""

    def load_history_strings(self) -> Iterable[str]:
        try:
            entries = list(islice(super().load_history_strings(), MAX_HISTORY_ENTRIES * 2))
            if len(entries) == MAX_HISTORY_ENTRIES * 2:
                os.truncate(self.filename, 0)
                for entry in reversed(entries[:MAX_HISTORY_ENTRIES]):
                    self.store_string(entry)
        except OSError:
            return []
        return entries[:MAX_HISTORY_ENTRIES]

    def store_string(self, string: str) -> None:
        if len(string) > MAX_HISTORY_ENTRY_CHARS:
            return
        with contextlib.suppress(OSError):
            os.makedirs(os.path.dirname(self.filename), 0o700, exist_ok=True)
            os.close(os.open(self.filename, os.O_CREAT | os.O_WRONLY, 0o600))
            super().store_string(hide_secrets(storable(string)))


class _Commands(Completer):
    def __init__(self, names: Iterable[str]) -> None:
        self._names = list(names)

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        typed = document.text_before_cursor
        if mention := re.search(r"(?<!\S)@(\S*)$", typed):
            return iter(PathCompleter(expanduser=True).get_completions(Document(mention[1]), complete_event))
        return (Completion(name, -len(typed)) for name in self._names if typed and name.startswith(typed))


def _keys(expand: Callable[[], None]) -> KeyBindings:
    keys = KeyBindings()

    @keys.add("enter")
    def send(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        if buffer is not event.app.layout.get_buffer_by_name("DEFAULT_BUFFER"):
            search.accept_search()
        elif buffer.document.text_before_cursor.endswith("\\"):
            buffer.delete_before_cursor()
            buffer.insert_text("\n")
        else:
            buffer.validate_and_handle()

    @keys.add("escape", "enter")
    def new_line(event: KeyPressEvent) -> None:
        event.current_buffer.insert_text("\n")

    @keys.add("c-o")
    def show_output(event: KeyPressEvent) -> None:
        run_in_terminal(expand)

    return keys


def typed_messages(commands: Iterable[str], screen: ChatScreen) -> Iterator[str]:
    """Until Ctrl-D. Ctrl-C drops what was typed."""
    for preset in PRESETS.values():
        for variable in preset.key_variables:
            protect_key(os.environ.get(variable, "").strip())
    editor: PromptSession[str] = PromptSession(
        [("bold", "> ")],
        multiline=True,
        prompt_continuation="  ",
        history=_History(data_folder() / "chat-history"),
        key_bindings=_keys(screen.expand),
        completer=_Commands(commands),
        complete_while_typing=False,
        reserve_space_for_menu=0,
        enable_open_in_editor=True,
        enable_suspend=True,
    )
    keyboard = screen.keyboard
    while True:
        while keyboard.lines:  # Entered during the last turn, too late to steer it.
            screen.note(f"> {keyboard.lines[0]}", "bold")
            yield keyboard.lines.pop(0)
        draft, keyboard.draft = keyboard.draft, ""
        try:
            # A terminal without escape sequences gets no editor.
            message = input("> ") if os.environ.get("TERM") == "dumb" else editor.prompt(default=draft)
        except KeyboardInterrupt:
            if not editor.default_buffer.text:
                screen.note("Ctrl-D leaves the chat.", "dim")
        except EOFError:
            return
        else:
            yield storable(message)


def piped_messages() -> Iterator[str]:
    """Each line as soon as it arrives."""
    if sys.stdin is None:
        return
    source = sys.stdin.buffer
    codec = encoding_of(source.peek()) if isinstance(source, io.BufferedReader) else None
    lines = io.TextIOWrapper(source, codec or "utf-8", "replace")
    while line := lines.readline(MAX_INPUT_BYTES + 1):
        if len(line) > MAX_INPUT_BYTES or "\0" in line:
            raise ConfigError(
                f"The piped input must be text, with lines of at most {MAX_INPUT_BYTES >> 20} MB."
            )
        yield line
