"""Notes that an agent keeps from one session to the next."""

import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, Unpack

from pydantic import Field

from ferrule.errors import ConfigError, StoreError, ToolError
from ferrule.runtime.paths import data_folder
from ferrule.runtime.protected import protect_file, redact
from ferrule.stores.sqlite_file import LOCK_WAIT_SECONDS, store_error
from ferrule.text.safe import storable
from ferrule.toolkits.ranking import Index
from ferrule.tools import RunContext, Toolkit, tool
from ferrule.tools.toolkit import ToolkitOptions

APPLICATION_ID = 0x4645524E  # "FERN"
FORMAT = 1
MAX_NOTE_CHARS = 4000
MAX_NOTES = 10_000

# AUTOINCREMENT, so that the number of a forgotten note never comes to mean another.
_TABLE = """CREATE TABLE notes (
    id INTEGER PRIMARY KEY AUTOINCREMENT, notebook TEXT NOT NULL, text TEXT NOT NULL, created REAL NOT NULL,
    UNIQUE (notebook, text))"""

_GUIDANCE = (
    "You have notes that last between conversations. Look in them with recall_notes before you say that you "
    "do not know something about the user or their work, and save what will matter later with record_note."
)


class NoteTools(Toolkit):
    """Record, recall and forget notes.

    Args:
        path: A SQLite file, made on first use. Left out, notes.db in the user's data folder.
        notebook: Notebooks in one file do not see each other. A function of the `RunContext` can give each
            of a server's users their own.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        notebook: str | Callable[[RunContext], str] = "default",
        **options: Unpack[ToolkitOptions],
    ) -> None:
        if not callable(notebook):
            _check_name(notebook)
        self.path = (Path(path).expanduser() if path else data_folder() / "notes.db").absolute()
        self._notebook = notebook
        self._cached: tuple[list[Any], Index] = ([], Index([]))
        protect_file(str(self.path))
        super().__init__("notes", **options)
        self.instructions = _GUIDANCE if "recall_notes" in self and "record_note" in self else ""

    @tool(effects=["write"], idempotent=True)
    def record_note(self, text: str, context: RunContext) -> str:
        """Save a fact, preference or decision for later conversations.

        Args:
            text: One fact, worded so that it makes sense alone.
        """
        text, notebook = redact(storable(text)).strip(), self._notebook_of(context)
        if not 0 < len(text) <= MAX_NOTE_CHARS:
            raise ToolError(
                f"A note has 1 to {MAX_NOTE_CHARS:,} characters, not {len(text):,}. Keep to one fact."
            )
        with self._open(write=True) as db:
            same = "SELECT id FROM notes WHERE notebook = ? AND text = ?"
            if found := db.execute(same, (notebook, text)).fetchone():
                return f"Already saved as note {found[0]}."
            [count] = db.execute("SELECT count(*) FROM notes WHERE notebook = ?", (notebook,)).fetchone()
            if count >= MAX_NOTES:
                raise ToolError(f"The notebook is full, at {MAX_NOTES:,} notes. Forget some first.")
            added = db.execute("INSERT INTO notes VALUES (NULL, ?, ?, ?)", (notebook, text, time.time()))
            return f"Saved as note {added.lastrowid}."

    @tool(read_only=True)
    def recall_notes(
        self, context: RunContext, query: str = "", limit: Annotated[int, Field(ge=1, le=100)] = 10
    ) -> str:
        """Search the notes saved in this and earlier conversations.

        Args:
            query: Words that the note would contain, in its language. Leave out for the newest notes.
        """
        notebook, notes = self._notebook_of(context), []
        if self.path.exists():
            with self._open() as db:
                select = "SELECT id, created, text FROM notes WHERE notebook = ? ORDER BY id DESC"
                notes = db.execute(select, (notebook,)).fetchall()
        if not notes:
            return "There are no notes yet."
        found = notes[:limit]
        if query.strip():
            indexed, index = self._cached
            if indexed != notes:
                self._cached = (notes, index := Index(text for _, _, text in notes))
            found = [notes[at] for at in index.search(query, limit)]
        if not found:
            return f"No note matches, of {len(notes):,}. Try other words, or leave out the query."
        lines = (
            f"Note {id} ({time.strftime('%Y-%m-%d', time.localtime(at))}): {text}" for id, at, text in found
        )
        return "\n".join(lines)

    @tool(effects=["delete"], idempotent=True)
    def forget_note(self, number: Annotated[int, Field(ge=1, le=2**31)], context: RunContext) -> str:
        """Delete a note that is wrong or out of date, by the number that recall_notes shows."""
        where = (self._notebook_of(context), number)
        with self._open(write=True) as db:
            found = db.execute("SELECT text FROM notes WHERE notebook = ? AND id = ?", where).fetchone()
            if found is None:
                raise ToolError(f"There is no note {number}. Find its number with recall_notes.")
            db.execute("DELETE FROM notes WHERE notebook = ? AND id = ?", where)
        return f"Forgot note {number}: {found[0]}"

    def _notebook_of(self, context: RunContext) -> str:
        return _check_name(self._notebook(context)) if callable(self._notebook) else self._notebook

    @contextmanager
    def _open(self, *, write: bool = False) -> Iterator[sqlite3.Connection]:
        """One transaction on a connection of its own, so that any thread or process may share the file."""
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                self.path.touch(0o600, exist_ok=False)
            db = sqlite3.connect(self.path, timeout=LOCK_WAIT_SECONDS, isolation_level=None)
            with closing(db), db:
                db.execute("PRAGMA secure_delete = ON")
                db.execute("BEGIN IMMEDIATE" if write or not self.path.stat().st_size else "BEGIN")
                self._check_format(db)
                yield db
        except (OSError, sqlite3.Error) as error:
            raise store_error(str(self.path), error) from error

    def _check_format(self, db: sqlite3.Connection) -> None:
        owner, version = db.execute("SELECT * FROM pragma_application_id, pragma_user_version").fetchone()
        if not owner and not db.execute("SELECT 1 FROM sqlite_master").fetchone():
            db.execute(_TABLE)
            db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            db.execute(f"PRAGMA user_version = {FORMAT}")
        elif owner != APPLICATION_ID:
            raise StoreError(
                f"{self.path} is a database of something else. Give the notes a file of their own."
            )
        elif version > FORMAT:
            raise StoreError(f"{self.path} holds notes in format {version}, which is newer. Upgrade Ferrule.")


def _check_name(notebook: object) -> str:
    if not isinstance(notebook, str) or not notebook:
        raise ConfigError(f"A notebook's name must be some text, not {notebook!r}.")
    return notebook
