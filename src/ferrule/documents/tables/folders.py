"""A folder of documents as rows: one for each file, with its `path`, `name` and `text`."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import PurePath
from typing import Any

from ferrule.documents import DocumentError, read_document
from ferrule.errors import ConfigError
from ferrule.runtime.protected import is_protected_file

# Hidden files, Office's lock files, what Windows leaves in folders, and the work folders of batches.
_NO_DOCUMENT = re.compile(r"[.].*|~\$.*|thumbs\.db|desktop\.ini|__macosx|.*\.batch", re.IGNORECASE)
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY")


def folder_rows(folder: str, output: str, note: Callable[[str], None]) -> Iterator[dict[str, Any]]:
    """In the order of the paths. A file that gives no text has `unread` instead, so that its row fails."""
    for path in _files(folder, note):
        if os.path.realpath(path) == output or is_protected_file(os.path.realpath(path)):
            continue
        shown = PurePath(os.path.relpath(path, folder))
        row = {"path": shown.as_posix(), "name": shown.name, **_read(path, shown.as_posix())}
        if "unread" in row:
            note(row["unread"])
        yield row


def _files(folder: str, note: Callable[[str], None]) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        raise ConfigError(
            f"Cannot read {error.filename}: {error.strerror}. Check its permissions."
        ) from error

    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = sorted(name for name in folders if not _NO_DOCUMENT.fullmatch(name))
        for name in sorted(name for name in [*names, *folders] if not _NO_DOCUMENT.fullmatch(name)):
            path = os.path.join(parent, name)
            if os.path.islink(path):
                note(f"{path} is a link, and is left out.")
            elif os.path.isfile(path):
                yield path


def _read(path: str, name: str) -> dict[str, str]:
    try:
        with open(path, "rb") as file:
            document = read_document(file, name)
    except DocumentError as error:
        return {"unread": str(error)}
    except OSError as error:
        return {"unread": f"{name} cannot be read: {error.strerror}."}
    if _PRIVATE_KEY.search(text := document.text):
        return {"unread": f"{name} holds a private key, so it is not sent. Move it out of the folder."}
    if not text.strip():
        return {"unread": f"{name} is empty."}
    return {
        "text": text,
        **({"unread": f"{name} is read without {document.unread}."} if document.unread else {}),
    }
