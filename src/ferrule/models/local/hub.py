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
from huggingface_hub.file_download import http_get
from huggingface_hub.utils import build_hf_headers, tqdm  # type: ignore[attr-defined]

from ferrule.errors import ModelError
from ferrule.runtime.protected import redact
from ferrule.text.safe import one_line

REFUSALS = (401, 403, 404)
READ_SECONDS = 300
ANNOUNCED_BYTES = 5_000_000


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
    """Fetch a file of gigabytes, so that an interrupted process loses nothing and a damaged file is not kept.

    `hf_hub_download` does neither: it starts again in each process, and checks only the size.
    """
    url = hf.hf_hub_url(repo, name, endpoint=_endpoint())
    with _explained(f"{repo}/{name}"):
        remote = hf.get_hf_file_metadata(url, timeout=READ_SECONDS, endpoint=_endpoint())
        if remote.size is None:
            raise OSError("the hub did not state its size")
        target.parent.mkdir(parents=True, exist_ok=True)
        # Named for the version, so that the halves of two versions are never joined.
        version = hashlib.sha256(str(remote.etag).encode()).hexdigest()[:12]
        partial = target.with_name(f"{target.name}.{version}.part")
        if remote.size >= ANNOUNCED_BYTES:  # The library's bar shows only on a terminal.
            print(f"Downloading {repo}/{name} ({remote.size / 1e6:,.0f} MB).", file=sys.stderr)
        with partial.open("ab") as file:
            http_get(
                url,
                file,
                resume_size=file.tell(),
                headers=build_hf_headers(),
                expected_size=remote.size,
                displayed_filename=name,
            )
        if not _matches(partial, remote.etag or ""):
            partial.unlink()
            raise ModelError(f"{repo}/{name} arrived damaged and was discarded. Try again.", retryable=True)
        partial.replace(target)


def _matches(path: Path, etag: str) -> bool:
    """The tag of a large file is its SHA-256."""
    if not re.fullmatch("[0-9a-f]{64}", etag):
        return True
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == etag


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """A bar like that of a download, shown on a terminal only."""
    with tqdm(desc=label, total=total, unit="B", unit_scale=True, disable=None) as bar:  # type: ignore[no-untyped-call]
        yield bar.update
