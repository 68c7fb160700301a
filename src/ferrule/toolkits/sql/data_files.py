"""CSV, xlsx and Parquet files as tables. Statements run on a private SQLite copy, so none can name another file."""

import os
import shutil
import tempfile
import threading
import weakref
from pathlib import Path

from ferrule.documents.document import DocumentError
from ferrule.documents.reader import MAX_BYTES, convert
from ferrule.errors import ConfigError, ToolError
from ferrule.runtime.threads import in_thread
from ferrule.sandbox.secret_files import Secrets
from ferrule.toolkits.sql.sqlite import Sqlite

MAX_FILES = 500
MAX_SECONDS = 600

_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xlsm", ".parquet")


def is_data(location: str) -> bool:
    return location.lower().endswith(_SUFFIXES) or os.path.isdir(os.path.expanduser(location))


class DataFiles(Sqlite):
    def __init__(self, location: str, *, read_only: bool) -> None:
        self._source = os.path.realpath(os.path.expanduser(location))
        self._name = location
        if not read_only:
            raise ConfigError(
                f"SqlTools can only read {location}. Leave out read_only=False, or name a database."
            )
        if not os.path.exists(self._source):
            raise ConfigError(f"There is no file {self._source}. Check the path.")
        if not self._files():
            raise ConfigError(
                f"{location} is a folder with no CSV, xlsx or Parquet file. Name a file, or a database."
            )
        self._folder = tempfile.mkdtemp(prefix="ferrule-tables-")
        weakref.finalize(self, _remove, self._folder, os.getpid())
        Path(self._folder, "tables.db").touch()
        super().__init__(os.path.join(self._folder, "tables.db"), may_create=False)
        self.remarks: list[str] = []
        self._loaded: object = None
        self._loading = threading.Lock()

    def _files(self) -> list[str]:
        if not os.path.isdir(self._source):
            return [self._source]
        with os.scandir(self._source) as entries:
            # A link could lead out of the folder.
            files = [entry for entry in entries if entry.is_file(follow_symlinks=False)]
        paths = (
            one.path for one in files if one.name.lower().endswith(_SUFFIXES) and one.name[0] not in ".~"
        )
        return sorted(path for path in paths if not Secrets(False, "").withholds(path))

    async def load(self) -> None:
        """Copy the files, if they have changed."""
        try:
            await in_thread(self._load)
        except DocumentError as error:
            raise DocumentError(error.reason, self._name) from None
        except OSError as error:
            raise ToolError(f"Cannot read {self._name}: {error.strerror}.") from None

    def _load(self) -> None:
        with self._loading:
            found = {path: os.stat(path) for path in self._files()}
            stamps = {path: (one.st_size, one.st_mtime_ns, one.st_ctime_ns) for path, one in found.items()}
            if stamps == self._loaded:
                return
            if len(found) > MAX_FILES or sum(one.st_size for one in found.values()) > MAX_BYTES:
                raise DocumentError(
                    f"is over the limit of {MAX_BYTES >> 20} MB in {MAX_FILES} files. Use a database."
                )
            with tempfile.TemporaryDirectory(dir=self._folder) as staging:
                copy = os.path.join(staging, "tables.db")
                self.remarks = convert(["tables", list(found), copy], list[str], MAX_SECONDS)
                os.replace(copy, self._path)
            self._loaded = stamps


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked child leaves it to its parent.
        shutil.rmtree(folder, ignore_errors=True)
