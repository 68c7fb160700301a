"""From a model's name to a GGUF file on this machine. A model that is here costs no request."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ferrule.errors import ConfigError, ModelError, needs_extra, suggest

DEFAULT = "unsloth/Qwen3-1.7B-GGUF/Qwen3-1.7B-Q4_K_M.gguf"
FALLBACK = "HuggingFaceTB/SmolLM3-3B"
_SMALLER_FALLBACK = "HuggingFaceTB/SmolLM2-1.7B-Instruct"

_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?::([\w.-]+)|/((?:\w[\w.+-]*/)*\w[\w.+-]*\.gguf))?", re.ASCII)
_CONVERTIBLE = re.compile(r"HuggingFaceTB/(SmolLM2-[\d.]+[MB]-Instruct|SmolLM3-3B)")
_SOURCES = ("config.json", "tokenizer.json", "tokenizer_config.json")
_SHARD = re.compile(r"model(-\d+-of-\d+)?\.safetensors")
_PART = re.compile(r"-(\d{5})-of-(\d{5})\.gguf$")
_PREFERRED = ("Q4_K_M", "Q4_0", "Q5_K_M", "Q8_0")


def cache_folder() -> Path:
    from platformdirs import user_cache_dir

    chosen = os.environ.get("FERRULE_CACHE_DIR") or user_cache_dir("ferrule", appauthor=False)
    return Path(chosen).expanduser().absolute()


def gguf_path(id: str | os.PathLike[str] | None = None) -> Path:
    """The GGUF file of a model, downloaded and converted if need be. This blocks."""
    return locate(os.fspath(id) if id else None)[1]


def locate(id: str | None) -> tuple[str, Path]:
    """The name of the model to use, and its file."""
    try:
        return (id, _find(id)) if id else _find_default()
    except OSError as error:
        raise ModelError(
            f"Cannot keep the model in {cache_folder()}: {error}. "
            "Make room there, or set FERRULE_CACHE_DIR to another folder."
        ) from error


def _refusal_note() -> Path:
    return cache_folder() / "models" / "default-refused"


def default_name() -> str:
    """The default model, as far as this machine knows without asking the hub."""
    settled = os.path.exists(_refusal_note()) and os.path.exists(_converted_path(FALLBACK))
    return FALLBACK if settled and not os.path.exists(_folder(DEFAULT)) else DEFAULT


def _find_default() -> tuple[str, Path]:
    if default_name() == DEFAULT:
        try:
            return DEFAULT, _find(DEFAULT)
        except ModelError as error:
            if not error.retryable:
                _refusal_note().touch()
            elif not _refusal_note().exists():
                raise
        print(f"The model hub refused Qwen3-1.7B, so the embedded model is {FALLBACK}.", file=sys.stderr)
    try:
        return FALLBACK, _find(FALLBACK)
    except (ModelError, OSError) as error:
        if not os.path.exists(_converted_path(_SMALLER_FALLBACK)):
            raise
        print(f"{error} Meanwhile the embedded model is {_SMALLER_FALLBACK}.", file=sys.stderr)
        return _SMALLER_FALLBACK, _converted_path(_SMALLER_FALLBACK)


def _find(id: str) -> Path:
    path = Path(os.path.expanduser(id))
    if os.path.isfile(path):
        return path.absolute()
    match = _HUB_NAME.fullmatch(id)
    if not match or match[1].lower().endswith(".gguf") or os.path.isdir(path):
        raise ConfigError(
            f"{id!r} is neither a file nor a name on the model hub. Give the path of a GGUF file, "
            "or 'owner/repo', 'owner/repo:Q4_K_M' or 'owner/repo/file.gguf'."
        )
    repo, quant, name = match.groups()
    if _CONVERTIBLE.fullmatch(repo) and not (quant or name):
        return _converted(repo)
    names = _parts(name or _choose(repo, quant))
    if all((_folder(repo) / part).exists() for part in names):
        return _folder(repo) / names[0]
    with _alone(repo):
        return [_fetch(repo, part, reuse=len(names) == 1) for part in names][0]  # noqa: RUF015


def _folder(repo: str) -> Path:
    return cache_folder() / "models" / repo


@contextmanager
def _alone(repo: str) -> Iterator[None]:
    """One process at a time fills a repository's folder. The others then find its work done."""
    with needs_extra("local", "The embedded model"):
        import filelock
        import huggingface_hub  # noqa: F401

    _folder(repo).mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(_folder(repo) / ".lock")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        print(f"Waiting for another process that is fetching {repo}.", file=sys.stderr)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _fetch(repo: str, name: str, *, reuse: bool = True) -> Path:
    from ferrule.models.local import hub

    target = _folder(repo) / name
    if not target.exists():
        if reuse and (elsewhere := hub.already_downloaded(repo, name)):
            return elsewhere
        hub.download(repo, name, target)
    return target


def _choose(repo: str, quant: str | None) -> str:
    """The file that `repo` or `repo:quant` means. The choice is kept, so that the hub is asked once."""
    note = _folder(repo) / f".choice-{(quant or '').upper()}"
    if note.exists() and (chosen := note.read_text()):
        return chosen
    with _alone(repo):
        from ferrule.models.local import hub

        chosen = _pick(repo, quant, hub.list_files(repo))
        note.write_text(chosen)
    return chosen


def _pick(repo: str, quant: str | None, files: list[str]) -> str:
    # The pattern also keeps a listed name from leading out of the cache folder.
    models = [name for name in files if _HUB_NAME.fullmatch(f"{repo}/{name}") and "mmproj" not in name]
    models = sorted({_parts(name)[0] for name in models}, key=lambda name: (len(name), name))
    if not models:
        raise ConfigError(f"{repo} has no GGUF file. Name a repository that has; most end in '-GGUF'.")
    for wanted in (quant,) if quant else _PREFERRED:
        for name in models:
            if re.search(rf"(^|[-._/]){re.escape(wanted)}[-.]", name, re.IGNORECASE):
                return name
    if quant:
        raise ConfigError(f"{repo} has no {quant} file. {suggest(quant, models)}")
    return models[0]


def _parts(name: str) -> list[str]:
    """Large models come in numbered files."""
    if not (match := _PART.search(name)):
        return [name]
    return [f"{name[: match.start()]}-{n + 1:05}-of-{match[2]}.gguf" for n in range(int(match[2]) or 1)]


def _converted_path(repo: str) -> Path:
    return _folder(repo) / "converted-v1.gguf"


def _converted(repo: str) -> Path:
    target = _converted_path(repo)
    if target.exists():
        return target
    with _alone(repo):
        if target.exists():
            return target
        with needs_extra("local", "The embedded model"):
            from ferrule.models.local import convert, hub

        shards = sorted(name for name in hub.list_files(repo) if _SHARD.fullmatch(name))
        sources = {name: _fetch(repo, name) for name in (*_SOURCES, *shards)}
        size = sum(sources[name].stat().st_size for name in shards)
        partial = target.with_suffix(".part")
        with hub.progress(f"Converting {repo}", size) as advance:
            try:
                convert.convert(sources, partial, advance)
            except (ValueError, LookupError) as error:
                raise ModelError(f"Cannot convert {repo} ({error}). Use a GGUF build of it.") from error
        partial.replace(target)
        for name in sources:
            (_folder(repo) / name).unlink(missing_ok=True)
    return target
