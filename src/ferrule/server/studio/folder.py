"""The workflow files of one folder. Every method blocks."""

import contextlib
import hashlib
import os
import re
import threading
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from ferrule.errors import ConfigError
from ferrule.server.problems import Problem
from ferrule.text.datafile import MAX_BYTES
from ferrule.text.decoding import decode_text
from ferrule.text.safe import one_line
from ferrule.workflow import Workflow

SUFFIXES = (".json", ".yaml", ".yml")
MAX_DEPTH = 4
MAX_FOLDERS = 2000
MAX_FILES = 5000
_SNIFFED_BYTES = 64 * 1024
_SKIPPED = {"node_modules", "__pycache__", "site-packages"}
_NODES_KEY = re.compile(r"""(?m)(?:^|[{,])\s{0,200}["']?nodes["']?[ \t]*:""")


class Folder:
    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.root = Path(os.path.realpath(root))
        self._saving = threading.Lock()

    def locate(self, name: str) -> Path:
        """Links are followed before the path is judged."""
        if name.isprintable():
            path = Path(os.path.realpath(self.root / name))
            if self._may_hold_a_workflow(path):
                return path
        raise ConfigError(
            f"{one_line(name)!r} cannot be used. Name a .yaml or .json file inside {self.root} that is not hidden."
        )

    def _may_hold_a_workflow(self, path: Path) -> bool:
        return (
            path.is_relative_to(self.root)
            and path.suffix.lower() in SUFFIXES
            and not any(part.startswith(".") for part in path.relative_to(self.root).parts)
            and (os.path.isfile(path) or not os.path.lexists(path))
        )

    def names(self) -> list[str]:
        """The files that look like workflows. They are not parsed, so a broken one is listed too."""
        found = []
        for name in islice(self._walk(), MAX_FILES):
            with contextlib.suppress(OSError, ConfigError), self.locate(name).open("rb") as file:
                if _NODES_KEY.search(decode_text(file.read(_SNIFFED_BYTES)).replace("\r", "\n")):
                    found.append(name)
        return found

    def _walk(self) -> Iterator[str]:
        for folder, inner, files in islice(os.walk(self.root), MAX_FOLDERS):
            here = Path(folder).relative_to(self.root)
            visible = sorted(name for name in inner if not name.startswith(".") and name not in _SKIPPED)
            inner[:] = visible if len(here.parts) < MAX_DEPTH else []
            yield from ((here / name).as_posix() for name in sorted(files) if name.lower().endswith(SUFFIXES))

    def _read(self, name: str) -> bytes | None:
        try:
            with self.locate(name).open("rb") as file:
                return file.read(MAX_BYTES + 1)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise ConfigError(f"Cannot read {one_line(name)}: {error.strerror}. Check the path.") from error

    def revision(self, name: str) -> str | None:
        """A digest of the content, or None where there is no file."""
        return _digest(self._read(name))

    def open(self, name: str) -> tuple[Workflow, str | None, bool]:
        """Also the revision, and whether the file has comments, which saving would drop."""
        # In this order, a write in between shows as a change on disk, and is not overwritten.
        content = self._read(name)
        workflow = Workflow.load(self.locate(name))
        return workflow, _digest(content), _has_comments(decode_text(content or b""), workflow)

    def earlier(self, name: str | None) -> Workflow | None:
        try:
            return Workflow.load(self.locate(name)) if name else None
        except ConfigError:
            return None

    def save(self, name: str, workflow: Workflow, revision: str | None) -> str | None:
        """Only over the content that `revision` stands for. Returns the new revision."""
        with self._saving:
            if self.revision(name) != revision:
                what = "already exists" if revision is None else "has changed on disk"
                raise Problem(409, "file_changed", f"{name} {what}, so nothing was saved.")
            path = self.locate(name)
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise ConfigError(
                    f"Cannot make the folder of {name}: {error.strerror}. Choose another."
                ) from error
            workflow.save(path)
            return self.revision(name)


def _digest(content: bytes | None) -> str | None:
    return None if content is None else hashlib.sha256(content).hexdigest()


def _has_comments(text: str, workflow: Workflow) -> bool:
    """A # that ended up in no value began a comment."""
    return text.count("#") > str(workflow.to_dict()).count("#")
