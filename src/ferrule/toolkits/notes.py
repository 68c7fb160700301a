"""Notes that an agent keeps from one session to the next."""

import logging
import os
import time
import uuid
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Unpack

import msgspec
from pydantic import Field

from ferrule.agent.summary import asks_for_summary
from ferrule.errors import ConfigError, ModelError, ToolError, needs_extra
from ferrule.hooks import Hook
from ferrule.knowledge.notebooks import Note, Notebook, Notebooks
from ferrule.messages import AIMessage, is_from_user
from ferrule.protocols import Request
from ferrule.runtime.blocking import call_user_function
from ferrule.runtime.paths import data_folder
from ferrule.runtime.protected import redact
from ferrule.runtime.threads import in_thread
from ferrule.text.safe import one_line, storable
from ferrule.toolkits.ranking import MAX_QUERY_CHARS, Index
from ferrule.toolkits.settings import require_positive
from ferrule.tools import RunContext, Toolkit, tool
from ferrule.tools.toolkit import ToolkitOptions

if TYPE_CHECKING:
    from ferrule.knowledge.recall import Recall

MAX_NOTE_CHARS = 4000
MAX_NOTES = 10_000
RETRY_SECONDS = 300
"""How long recall goes by words alone after the embedder has failed."""

_GUIDANCE = (
    "You have notes that last between conversations. Look in them with recall_notes before you say that you "
    "do not know something about the user or their work, and save what will matter later with record_note."
)
_REMINDER = "Your notes from earlier conversations that may bear on this (the user did not write this part):"


class NoteTools(Toolkit):
    """Record, recall and forget notes. They belong to the run's user, or else to the project.

    Args:
        path: A SQLite file, made on first use, or a postgresql:// URL. Left out, notes.db in the data folder.
        notebook: Notebooks do not see each other. Each user has their own of a given name. A function of the
            `RunContext` chooses one whoever the user is, so that users can share it.
        embedder: As for `KnowledgeTools`. "auto" is the embedded one if the `documents` extra is installed.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        notebook: str | Callable[[RunContext], str | int] | None = None,
        embedder: Any = "auto",
        **options: Unpack[ToolkitOptions],
    ) -> None:
        self._notebook = notebook if notebook is None or callable(notebook) else _checked_name(notebook)
        self._notebooks = Notebooks(path or data_folder() / "notes.db")
        self.path: Path | None = getattr(self._notebooks.database, "path", None)
        # Every project on this machine shares the default file.
        self._without_user = "default" if path else f"project:{storable(str(_project_folder()))}"
        self._recall = _recall_with(embedder, self._notebooks)
        self._retry_at = 0.0
        self._cached: tuple[list[Note], Index] = ([], Index([]))
        super().__init__("notes", **options)
        self.instructions = _GUIDANCE if "recall_notes" in self and "record_note" in self else ""

    @tool(effects=["write"], idempotent=True)
    async def record_note(self, text: str, context: RunContext) -> str:
        """Save a fact, preference or decision for later conversations.

        Args:
            text: One fact, worded so that it makes sense alone.
        """
        text, notebook = redact(storable(text)).strip(), await self._notebook_of(context)
        if not 0 < len(text) <= MAX_NOTE_CHARS:
            raise ToolError(
                f"A note has 1 to {MAX_NOTE_CHARS:,} characters, not {len(text):,}. Keep to one fact."
            )
        id, is_new = await in_thread(self._notebooks.add, notebook, context.user, text, MAX_NOTES)
        if id is None:
            raise ToolError(f"The notebook is full, at {MAX_NOTES:,} notes. Forget some first.")
        return f"{'Saved' if is_new else 'Already saved'} as note {id}."

    @tool(read_only=True)
    async def recall_notes(
        self, context: RunContext, query: str = "", limit: Annotated[int, Field(ge=1, le=100)] = 10
    ) -> str:
        """Search the notes saved in this and earlier conversations.

        Args:
            query: What the note would say, in its language. Leave out for the newest notes.
        """
        notebook = await self._notebook_of(context)
        notes = await in_thread(self._notebooks.notes, notebook)
        if not notes:
            return "There are no notes yet."
        found = await self._search(notebook, notes, query, context) if query.strip() else notes
        nothing = f"No note matches, of {len(notes):,}. Try other words, or leave out the query."
        return _listed(found[:limit]) or nothing

    @tool(effects=["delete"], idempotent=True)
    async def forget_note(
        self, number: Annotated[int, Field(ge=1, le=2**63 - 1)], context: RunContext
    ) -> str:
        """Delete a note that is wrong or out of date, by the number that recall_notes shows."""
        text = await in_thread(self._notebooks.remove, await self._notebook_of(context), number)
        if text is None:
            raise ToolError(f"There is no note {number}. Find its number with recall_notes.")
        return f"Forgot note {number}: {text}"

    def reminder(self, limit: int = 5) -> Hook:
        """A hook that shows the model the notes that bear on each prompt, without its asking."""
        require_positive(int, limit=limit)

        async def relevant(prompt: str, context: RunContext) -> list[Note]:
            notebook = await self._notebook_of(context)
            notes = await in_thread(self._notebooks.notes, notebook)
            return (await self._search(notebook, notes, prompt, context))[:limit] if notes else []

        return _Reminder(relevant)

    def notes(self, user: str | int | None = None, *, notebook: str | None = None) -> list[Note]:
        """All that `user` wrote, newest first. With no user, a notebook that belongs to none."""
        if user is not None:
            return [note for note in self._notebooks.notes_by(str(user)) if notebook in (None, note.notebook)]
        if notebook is None and callable(self._notebook):
            raise ConfigError(
                "A function chooses the notebook, so say which you mean, with user= or notebook=."
            )
        name = notebook if notebook is not None else self._notebook or self._without_user
        return self._notebooks.notes(Notebook("", _checked_name(name)))

    def export(self, user: str | int | None = None, *, notebook: str | None = None) -> str:
        """The same notes as JSON."""
        return msgspec.json.format(msgspec.json.encode(self.notes(user, notebook=notebook))).decode()

    def erase(self, user: str | int | None = None, *, notebook: str | None = None) -> int:
        """Delete the same notes for good. Gives how many there were."""
        # A user that is None by mistake must not empty the project's notebook.
        if user is None and notebook is None:
            raise ConfigError("Say whose notes to erase, with user= or notebook=.")
        notes = self.notes(user, notebook=notebook)
        self._notebooks.erase(notes)
        self._cached = ([], Index([]))
        return len(notes)

    async def erase_user(self, user: str) -> None:
        await in_thread(self.erase, user)

    async def _notebook_of(self, context: RunContext) -> Notebook:
        if callable(self._notebook):
            return Notebook("", _checked_name(await call_user_function(self._notebook, context)))
        if context.user is not None:
            return Notebook(f"user:{context.user}", self._notebook or "default")
        return Notebook("", self._notebook or self._without_user)

    async def _search(
        self, notebook: Notebook, notes: list[Note], query: str, context: RunContext
    ) -> list[Note]:
        indexed, words = self._cached
        if indexed != notes:
            self._cached = (notes, words := await in_thread(Index, [note.text for note in notes]))
        query = storable(query[:MAX_QUERY_CHARS])
        if self._recall and time.monotonic() >= self._retry_at:
            try:
                return await self._recall.find(notebook, notes, words, query, context.emit)
            except ModelError as error:  # An agent that is offline must not lose its memory.
                self._retry_at = time.monotonic() + RETRY_SECONDS
                said = f"Notes are searched by words alone for now. {one_line(str(error), 400)}"
                logging.getLogger("ferrule").warning("%s", said)
        return [notes[at] for at in words.search(query, len(notes))]


class _Reminder(Hook):
    """The notes go after the prompt. In the system message they would void the prompt cache on every turn."""

    def __init__(self, relevant: Callable[[str, RunContext], Awaitable[list[Note]]]) -> None:
        self._relevant = relevant

    async def around_model(
        self, request: Request, context: RunContext, proceed: Callable[[Request], Awaitable[AIMessage]]
    ) -> AIMessage:
        messages = request.messages
        prompts = (at for at in range(len(messages) - 1, -1, -1) if is_from_user(messages[at]))
        at = next(prompts, None)
        if at is None or not messages[at].content.strip():
            return await proceed(request)
        prompt = messages[at]
        if asks_for_summary(request):  # A summary is stored, and would outlast a note that is forgotten.
            return await proceed(replace(request, cache_before=[prompt]))
        # The same for all of a run's requests, even if it records a note meanwhile.
        is_new = request.memo.get(self, (None,))[0] != prompt
        if is_new:
            listed = _listed(await self._relevant(prompt.content, context))
            text = f"{prompt.content}\n\n{_REMINDER}\n{listed}"
            request.memo[self] = prompt, msgspec.structs.replace(prompt, content=text) if listed else prompt
        if (reminded := request.memo[self][1]) != prompt:
            messages = [*messages[:at], reminded, *messages[at + 1 :]]
        # Notes are not stored with a prompt, so the prompt before this one has lost its own, as this one will.
        before = next(prompts, None) if is_new else None
        parting = [*request.cache_before, *([] if before is None else [messages[before]]), messages[at]]
        return await proceed(replace(request, messages=messages, cache_before=parting))


def _recall_with(embedder: Any, notebooks: Notebooks) -> "Recall | None":
    if embedder == "auto":
        is_installed = all(map(find_spec, ("numpy", "tiktoken", "huggingface_hub", "filelock")))
        embedder = "local" if is_installed else None
    if embedder in (None, "none"):
        return None
    with needs_extra("documents", "Finding notes by meaning"):
        from ferrule.knowledge.embedders import resolve_embedder
        from ferrule.knowledge.recall import Recall
    resolved = resolve_embedder(embedder)
    return resolved and Recall(notebooks, resolved)


def _listed(notes: Iterable[Note]) -> str:
    days = ((note, time.strftime("%Y-%m-%d", time.localtime(note.created))) for note in notes)
    return "\n".join(f"Note {note.id} ({day}): {note.text}" for note, day in days)


def _project_folder() -> Path:
    """The repository that the working directory is in, or else that directory."""
    here = Path.cwd()
    # A home folder under version control does not make one project of everything in it.
    repositories = (folder for folder in (here, *here.parents) if os.path.exists(folder / ".git"))
    return next((folder for folder in repositories if folder != Path.home()), here)


def _checked_name(notebook: object) -> str:
    if isinstance(notebook, bool) or not isinstance(notebook, str | int | uuid.UUID) or notebook == "":
        raise ConfigError(f"A notebook's name must be some text or a number, not {notebook!r}.")
    return str(notebook)
