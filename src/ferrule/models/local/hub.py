"""The model hub: listing a repository, and downloads that go on where they stopped."""

import hashlib
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import huggingface_hub as hf
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from ferrule.errors import ModelError
from ferrule.runtime.protected import redact
from ferrule.text.safe import one_line

REFUSALS = (401, 403, 404)
MAX_STALLS = 3
READ_SECONDS = 300


def _endpoint() -> str | None:
    # The library reads this only when it is imported.
    return os.environ.get("HF_ENDPOINT", "").rstrip("/") or None


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except ModelError:
        raise
    except Exception as error:  # The library's transport errors share no base class across its versions.
        status = error.response.status_code if isinstance(error, HfHubHTTPError) else None
        if status in REFUSALS:
            raise ModelError(
                f"The model hub refused {name} (HTTP {status}). Check the name, set HF_TOKEN if the model "
                "is gated, or give the path of a GGUF file.",
                status=status,
            ) from None
        raise ModelError(
            f"Could not download {name}: {redact(one_line(str(error) or repr(error), 200))}. Check the "
            "network and the free disk space, then try again: the download goes on where it stopped.",
            status=status,
            retryable=True,
        ) from None


def list_files(repo: str) -> list[str]:
    with _explained(repo):
        info = hf.HfApi(endpoint=_endpoint()).model_info(repo, timeout=READ_SECONDS)
    return [file.rfilename for file in info.siblings or ()]


def already_downloaded(repo: str, name: str) -> Path | None:
    """The copy that another program left in the hub library's own cache."""
    found = hf.try_to_load_from_cache(repo, name, cache_dir=os.environ.get("HF_HUB_CACHE"))
    return Path(found) if isinstance(found, str) else None


def download(repo: str, name: str, target: Path) -> None:
    """Fetch a file. The hub library would start again after an interruption, so this moves the bytes."""
    url = hf.hf_hub_url(repo, name, endpoint=_endpoint())
    with _explained(f"{repo}/{name}"):
        remote = hf.get_hf_file_metadata(url, timeout=READ_SECONDS, endpoint=_endpoint())
        if remote.size is None:
            raise OSError("the hub did not state its size")
        target.parent.mkdir(parents=True, exist_ok=True)
        # Named for the version, so that the halves of two versions are never joined.
        version = hashlib.sha256(str(remote.etag).encode()).hexdigest()[:12]
        partial = target.with_name(f"{target.name}.{version}.part")
        partial.touch()
        stalls = 0
        while (have := partial.stat().st_size) < remote.size:
            try:
                with progress(f"Downloading {repo}/{name}", remote.size, have) as advance:
                    _append(url, partial, advance)
                if partial.stat().st_size <= have:
                    raise OSError("the hub sent less than the whole file")
            except Exception:
                stalls += partial.stat().st_size <= have
                if stalls == MAX_STALLS:
                    raise
        if partial.stat().st_size != remote.size or not _matches(partial, remote.etag or ""):
            partial.unlink()
            raise ModelError(f"{repo}/{name} arrived damaged and was discarded. Try again.", retryable=True)
        partial.replace(target)


def _append(url: str, partial: Path, advance: Callable[[int], None]) -> None:
    have = partial.stat().st_size
    headers = {**build_hf_headers(), "Accept-Encoding": "identity"}
    if have:
        headers["Range"] = f"bytes={have}-"
    stream = hf.get_session().stream("GET", url, headers=headers, follow_redirects=True, timeout=READ_SECONDS)
    with stream as response:
        hf.hf_raise_for_status(response)
        resumed = response.status_code == 206
        if not resumed:
            advance(-have)
        with partial.open("ab" if resumed else "wb") as file:
            for chunk in response.iter_bytes():
                advance(file.write(chunk))


def _matches(path: Path, etag: str) -> bool:
    """The tag of a large file is its SHA-256."""
    if not re.fullmatch("[0-9a-f]{64}", etag):
        return True
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == etag


@contextmanager
def progress(label: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Report on stderr: one line that counts up on a terminal, and a line every fifth in a log."""
    live = sys.stderr.isatty()
    step = 1 if live else 20
    shown = None

    def advance(count: int) -> None:
        nonlocal done, shown
        done += count
        percent = round(100 * done / max(total, 1))
        if percent // step != shown and total >= 5_000_000:
            shown = percent // step
            line = f"{label}: {percent}% of {total / 1e6:,.0f} MB"
            print(f"\r{line}" if live else line, end="" if live else "\n", file=sys.stderr, flush=True)

    advance(0)
    try:
        yield advance
    finally:
        if live and shown is not None:
            print(file=sys.stderr)
