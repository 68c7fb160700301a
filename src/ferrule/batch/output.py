"""A job's files: the output, and beside it a folder with the lock, the state and the journal.

Everything here blocks, so a job calls it on worker threads.
"""

import contextlib
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Any

import msgspec

from ferrule.batch.replaced import ReplacedAnswers
from ferrule.batch.results import (
    LineIndex,
    Outcome,
    is_spreadsheet,
    lines_path,
    real_path,
    work_folder,
)
from ferrule.batch.spreadsheets import file_digest, read_spreadsheet, write_spreadsheet
from ferrule.errors import ConfigError, SessionBusy
from ferrule.journal.store import new_id
from ferrule.stores import locks
from ferrule.usage import Usage

_STATE_BYTES = 512
_REPLACED = "replaced.db"
_JOURNAL_FILES = ["sessions.db", "sessions.db-wal", "sessions.db-shm", "sessions.db-lock"]


class JobState(msgspec.Struct):
    id: str = msgspec.field(default_factory=lambda: new_id()[:8])
    """Part of each session's name, so that a job begun afresh in a shared store replays no old answers."""
    tokens: int = 0
    cost: float | None = 0.0
    """Both also count rows that have no line yet. None is an unknown price."""
    sheets: list[str] = []
    """Digests of the last two versions of the spreadsheet. A kill may leave either, and any other was edited."""
    settings: str = ""
    """The parts of the job's first fingerprint that version 0.1.0 did not have.

    While they are unchanged, sessions are named as in that version, so that a job which it began can go on.
    """
    v: int = 1

    def add(self, tokens: int, cost: float | None) -> None:
        self.tokens += tokens
        self.cost = None if cost is None or self.cost is None else self.cost + cost


def journal_path(out: str) -> str:
    """Where the rows' sessions are kept, unless the agent has a store."""
    return os.path.join(work_folder(real_path(out)), _JOURNAL_FILES[0])


def read_results(path: str | os.PathLike[str]) -> Iterator[Outcome]:
    """The outcomes in a batch's output, in the order of the input, also while the batch is unfinished.

    A spreadsheet that was copied or edited is read as it stands.
    """
    out = real_path(path)
    try:
        if is_spreadsheet(out) and not _is_as_written(out):
            with tempfile.TemporaryFile() as lines:  # People sort the rows.
                lines.writelines(msgspec.json.encode(outcome) + b"\n" for outcome in read_spreadsheet(out))
                yield from LineIndex(lines).scan()
        else:
            with open(lines_path(out), "rb") as file:
                yield from LineIndex(file).scan()
    except OSError as error:
        raise ConfigError(f"Cannot read {out}: {error.strerror}. Name the output of a batch.") from error


def _read_state(out: str) -> JobState | None:
    with contextlib.suppress(FileNotFoundError, ValueError), open(f"{work_folder(out)}/state", "rb") as file:
        return msgspec.json.decode(file.read(), type=JobState)
    return None


def _is_as_written(out: str) -> bool:
    state = _read_state(out)
    return state is not None and (not os.path.getsize(out) or file_digest(out) in state.sheets)


class Output:
    def __init__(self, path: str, spending: JobState | None) -> None:
        if path == "-" or path.lower().endswith((".xls", ".xlsm", ".ods", ".parquet", ".gz")):
            raise ConfigError(f"A batch cannot write to {path}. Name a .jsonl, .xlsx or .csv file.")
        self.path = real_path(path)
        self.folder = work_folder(self.path)
        self.state = JobState()
        self.spending = spending
        self.index: LineIndex
        self._files = contextlib.ExitStack()
        self._guard = threading.Lock()
        self._writing = self._closed = False

    @contextlib.contextmanager
    def _unless_closed(self) -> Iterator[None]:
        """A thread goes on when its job is cancelled, and must not open or write anything after `close`."""
        with self._guard:
            if self._closed:
                raise ValueError("The job was cancelled.")
            yield

    def _inside(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def claim(self) -> None:
        """Take the lock and read what is there. The output is not changed before `begin`."""
        if os.path.exists(self.path) and not os.path.isfile(self.path):
            raise ConfigError(f"The output {self.path} is not a plain file. Name one, such as results.jsonl.")
        with self._unless_closed():
            os.makedirs(self.folder, exist_ok=True)
            if not locks.acquire(self._inside("lock"), "batch"):
                raise SessionBusy(
                    f"Another batch is writing {self.path}. Wait for it, or choose another output."
                )
            self._files.callback(self._unlock)
            # Deleting or moving the output is how people start afresh.
            self._fresh = not os.path.exists(self.path)
            if self._fresh:
                self._remove([_REPLACED])
                self._load(os.devnull, "rb")
            else:
                self._read_earlier()

    def _read_earlier(self) -> None:
        state, lines = self._inside("state"), lines_path(self.path)
        self.state = _read_state(self.path) or self.state
        self._check_spreadsheet()
        self._load(lines if os.path.exists(lines) else os.devnull, "rb")
        only_a_torn_line = self.index.file.seek(0, os.SEEK_END) and not self.index.end
        if only_a_torn_line and not os.path.exists(state):
            raise ConfigError(
                f"{self.path} is not a batch's output, so it is left as it is. Name another file."
            )

    def _load(self, path: str, mode: str) -> None:
        self.index = LineIndex(self._files.enter_context(open(path, mode))).scan()  # noqa: SIM115

    def _check_spreadsheet(self) -> None:
        present = is_spreadsheet(self.path) and os.path.exists(self.path) and os.path.getsize(self.path)
        if present and file_digest(self.path) not in self.state.sheets:
            raise ConfigError(
                f"{self.path} was not written by a batch, or was edited since, so it is left as it is. "
                "Choose another output. To go on with the batch, copy the file away and leave it empty."
            )

    def scratch_file(self) -> IO[bytes]:
        """A temporary file, which is deleted at `close`."""
        with self._unless_closed():
            return self._files.enter_context(tempfile.TemporaryFile(dir=self.folder))

    def open_replaced(self, job: str, key_of: Callable[[Mapping[str, Any]], str | None]) -> ReplacedAnswers:
        with self._unless_closed():
            self._replaced = ReplacedAnswers(self._inside(_REPLACED), job, key_of)
            self._files.callback(self._replaced.close)
            return self._replaced

    def begin(self, amended: LineIndex) -> None:
        """Take out the lines that were dropped or torn, so that a row never has two, and put in the `amended`."""
        with self._unless_closed():
            if self._fresh:
                self._remove(_JOURNAL_FILES)
            descriptor = os.open(
                self._inside("state"), os.O_RDWR | os.O_CREAT | getattr(os, "O_BINARY", 0), 0o666
            )
            self._state_file = self._files.enter_context(open(descriptor, "r+b", buffering=0))  # noqa: SIM115
            self._save_state()
            os.fsync(descriptor)
            self._replaced.save()
            self._rewrite(amended)
            self._replaced.forget_taken()
            self._writing = True

    def add(self, outcome: Outcome, usage: Usage) -> Outcome:
        """Not synced: after a power cut, a lost line is made again from the row's journal."""
        outcome = msgspec.structs.replace(outcome, usage=usage.to_dict())
        with self._unless_closed():
            self.index.append(outcome)
        return outcome

    def spend(self, usage: Usage) -> None:
        cost = usage.cost  # Outside the lock, as the price list may have to load.
        with self._unless_closed():
            self.state.add(usage.total_tokens, cost)
            if self.spending is not None:
                self.spending.add(usage.total_tokens, cost)
            self._save_state()

    def _save_state(self) -> None:
        # One small write of a fixed size, which a kill cannot tear.
        self._state_file.seek(0)
        self._state_file.write(msgspec.json.encode(self.state).ljust(_STATE_BYTES))

    def _rewrite(self, amended: LineIndex | None = None) -> None:
        """Put the lines in the order of the input."""
        sources = [self.index] if amended is None else [amended, self.index]
        numbers = range(1, max(source.last for source in sources) + 1)
        lines = (next((source.line(row) for source in sources if row in source), b"") for row in numbers)
        staged = self._stage(lambda file: file.writelines(lines))
        self.index.file.close()
        _replace(staged, lines_path(self.path))
        self._load(lines_path(self.path), "r+b")
        if is_spreadsheet(self.path):
            self._check_spreadsheet()
            staged = self._stage(lambda file: write_spreadsheet(self.index, self.path, file))
            old = [file_digest(self.path)] if os.path.exists(self.path) else []
            self.state.sheets = [*old, file_digest(staged)]
            self._save_state()
            _replace(staged, self.path)

    def _stage(self, write: Callable[[IO[bytes]], None]) -> str:
        with open(self._inside("staged"), "wb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        return file.name

    def close(self, *, complete: bool) -> None:
        """A complete job needs its journal no more. Removing the file is far quicker than a session at a time."""
        with self._guard, self._files:
            self._closed = True
            if self._writing:
                self._rewrite()
                self._state_file.close()
                if complete:
                    self._remove(_JOURNAL_FILES if is_spreadsheet(self.path) else [*_JOURNAL_FILES, "state"])

    def _unlock(self) -> None:
        with contextlib.suppress(OSError):
            if os.listdir(self.folder) == ["lock"]:
                self._remove(["lock"])
                os.rmdir(self.folder)
        locks.release(self._inside("lock"), "batch")

    def _remove(self, names: list[str]) -> None:
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                os.remove(self._inside(name))


def _replace(staged: str, path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        shutil.copymode(path, staged)
    os.replace(staged, path)
