"""Agent Skills: folders of instructions that a model sees by description, and loads when one fits."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Unpack

from ferrule.errors import ConfigError, ToolError, suggest
from ferrule.messages import Media
from ferrule.runtime.protected import is_protected_file
from ferrule.text.datafile import DataFile, parse_datafile
from ferrule.text.decoding import decode_text, encoding_of
from ferrule.text.safe import one_line
from ferrule.tools import Toolkit, tool
from ferrule.tools.toolkit import ToolkitOptions
from ferrule.tracing import logger

DEFAULT_FOLDERS = (".agents/skills", "~/.agents/skills")
MAX_SKILLS = 500
MAX_FOLDERS = 2000
MAX_DEPTH = 4
MAX_FILE_BYTES = 4_000_000
MAX_LISTED_FILES = 200
MAX_NAME_CHARS = 64
MAX_DESCRIPTION_CHARS = 1024

_SKIPPED = {"node_modules", "__pycache__"}
_FENCE = re.compile(r"(?m)^---[ \t]*$")
# Skills written for other clients often have an unquoted colon in a value, which YAML forbids.
_LOOSE_VALUE = re.compile(r"""(?m)^([\w-]+): +([^\s"'|>].*)$""")
_GUIDANCE = (
    "These skills hold instructions for particular tasks. When a task fits a description, call load_skill "
    "before you start, and follow what it says."
)


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    file: Path


class SkillTools(Toolkit):
    """With no skills to offer, it has no tools and adds nothing to the prompt.

    Args:
        paths: Skills, or folders of them; the first with a name wins. Left out, .agents/skills in the working
            directory and then in the home folder.
    """

    def __init__(
        self,
        paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | None = None,
        **options: Unpack[ToolkitOptions],
    ) -> None:
        self.skills: dict[str, Skill] = {}
        self.problems: list[str] = []
        """What is wrong with the skills that were left out, and with those that loaded all the same."""
        given = (
            DEFAULT_FOLDERS if paths is None else [paths] if isinstance(paths, str | os.PathLike) else paths
        )
        for root in dict.fromkeys(Path(os.path.realpath(os.path.expanduser(path))) for path in given):
            if paths is not None and not root.exists():
                raise ConfigError(f"There is no folder of skills at {root}. Check the path.")
            for file in [root] if root.is_file() else self._discover(root):
                try:
                    self._add(file)
                except (ConfigError, ToolError) as error:
                    self.problems.append(f"Skill left out: {error}")
        for problem in self.problems:
            logger.warning("%s", problem)
        listing = [f"- {skill.name}: {skill.description}" for skill in self.skills.values()]
        super().__init__("skills", instructions="\n".join([_GUIDANCE, *listing]), **options)
        if not self.skills:
            self._tools, self.instructions = {}, ""

    def _discover(self, root: Path) -> Iterator[Path]:
        # Links are followed, because installers link skills into place.
        for count, (folder, inner, files) in enumerate(os.walk(root, followlinks=True)):
            if count == MAX_FOLDERS:
                self.problems.append(f"Only the first {MAX_FOLDERS:,} folders of {root} were searched.")
                return
            found = min((name for name in files if name.lower() == "skill.md"), default=None)
            deepest = found or len(Path(folder).relative_to(root).parts) >= MAX_DEPTH
            inner[:] = [] if deepest else _visible(inner)
            if found:
                yield Path(os.path.realpath(folder), found)

    def _add(self, file: Path) -> None:
        header, _ = _read_skill(file)
        if header.value.get("disable-model-invocation") is True:
            return
        name, description = (
            "" if header.value.get(key) is None else " ".join((header.spelling(key) or "").split())
            for key in ("name", "description")
        )
        if not description:
            raise header.error("It needs `description:` with text that says when to use it.", "description")
        if name != file.parent.name or not _is_valid_name(name):
            rule = f"its folder's, in at most {MAX_NAME_CHARS} lower-case letters, digits and single hyphens"
            self.problems.append(str(header.error(f"The name should be {rule}.", "name")))
        if len(description) > MAX_DESCRIPTION_CHARS:
            cut = f"The description was cut to {MAX_DESCRIPTION_CHARS:,} characters."
            self.problems.append(str(header.error(cut, "description")))
        name = one_line(name or file.parent.name, 2 * MAX_NAME_CHARS)
        if len(self.skills) >= MAX_SKILLS:
            raise ConfigError(f"{file} is beyond the limit of {MAX_SKILLS} skills. Pass fewer folders.")
        first = self.skills.setdefault(name, Skill(name, description[:MAX_DESCRIPTION_CHARS], file))
        if first.file != file:
            raise ConfigError(f"{file} has the same name as {first.file}, which comes first.")

    def _skill(self, name: str) -> Skill:
        if name not in self.skills:
            raise ToolError(f"There is no skill {name!r}. {suggest(name, self.skills)}")
        return self.skills[name]

    @tool(read_only=True, max_result_chars=100_000)
    def load_skill(self, name: str) -> str:
        """Get a skill's instructions, and the list of its files."""
        file = self._skill(name).file
        header, body = _read_skill(file)
        parts = [f"Skill {name}, in {file.parent}. Its relative paths start there.", body]
        if needs := header.spelling("compatibility"):
            parts.append(f"It needs: {needs}")
        bundled = list(
            islice((path for path in _bundled(file.parent) if path != file.name), MAX_LISTED_FILES + 1)
        )
        if bundled:
            bundled[MAX_LISTED_FILES:] = ["and more"] * (len(bundled) > MAX_LISTED_FILES)
            parts.append("\n- ".join(["Files, which read_skill_file shows:", *bundled]))
        return "\n\n".join(parts)

    @tool(read_only=True)
    def read_skill_file(self, name: str, path: str) -> str | Media:
        """Read a file that comes with a skill.

        Args:
            name: The skill.
            path: Relative to the skill's folder, such as references/forms.md.
        """
        folder = self._skill(name).file.parent
        target = _inside(folder, path.replace("\\", "/"))
        data = _read(target)
        if encoding := encoding_of(data):
            return decode_text(data, encoding)
        try:
            return Media.from_path(target)
        except ConfigError:
            raise ToolError(
                f"{path} is not text, an image or a PDF. A command can use it at {target}."
            ) from None


def _is_valid_name(name: str) -> bool:
    return len(name) <= MAX_NAME_CHARS and name == name.lower() and all(map(str.isalnum, name.split("-")))


def _visible(names: list[str]) -> list[str]:
    return sorted(name for name in names if name[0] != "." and name not in _SKIPPED)


def _bundled(root: Path) -> Iterator[str]:
    for folder, inner, files in islice(os.walk(root), MAX_FOLDERS):
        inner[:] = _visible(inner)
        yield from (Path(folder, name).relative_to(root).as_posix() for name in _visible(files))


def _inside(folder: Path, path: str) -> Path:
    """`folder` was resolved when the skill was found, so putting a link in its place gains nothing."""
    target = Path(os.path.realpath(folder / path))
    if not target.is_relative_to(folder) or is_protected_file(str(target)):
        raise ToolError(f"{folder / path} leads outside the skill's own files, so it is not read.")
    if any(part[0] == "." for part in target.relative_to(folder).parts):
        raise ToolError(f"{path} is hidden, and may hold keys, so it is not read.")
    return target


def _read(file: Path) -> bytes:
    try:
        if not file.is_file():  # Opening a pipe would wait for ever.
            raise ToolError(f"{file} is not a file. Loading the skill lists its files.")
        with file.open("rb") as opened:
            data = opened.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ToolError(f"Cannot read {file}: {error.strerror}.") from error
    if len(data) > MAX_FILE_BYTES:
        raise ToolError(f"{file} is over the limit of {MAX_FILE_BYTES:,} bytes.")
    return data


def _read_skill(file: Path) -> tuple[DataFile, str]:
    """The front matter and the body."""
    text = re.sub("\r\n?", "\n", decode_text(_read(_inside(file.parent, file.name))))
    parts = _FENCE.split(text, maxsplit=2)
    if len(parts) < 3 or parts[0].strip():
        raise ConfigError(f"{file} must start with `name:` and `description:` between two lines of ---.")
    front = "\n" * parts[0].count("\n") + parts[1]  # Errors then give the file's own line numbers.
    try:
        header = parse_datafile(front, str(file))
    except ConfigError as error:
        try:
            header = parse_datafile(_LOOSE_VALUE.sub(_quoted, front), str(file))
        except ConfigError:
            raise error from None
    if not isinstance(header.value, dict):
        raise header.error("The front matter must have `name:` and `description:`.")
    return header, parts[2].strip()


def _quoted(match: re.Match[str]) -> str:
    value = match[2].rstrip().replace("'", "''")
    return match[0] if value in ("true", "false") else f"{match[1]}: '{value}'"
