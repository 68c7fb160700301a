"""The file tools as models and programs call them. Their docstrings are what a model reads."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import PurePath
from typing import Annotated, Any, Unpack

from pydantic import BeforeValidator, Field
from typing_extensions import TypedDict

from ferrule.errors import ToolError
from ferrule.messages import Media
from ferrule.runtime.threads import in_thread
from ferrule.sandbox.secret_files import Allowed
from ferrule.toolkits.files.changing import FileOperation
from ferrule.toolkits.files.disk import open_file, size_of
from ferrule.toolkits.files.paths import AllowedPaths, Scope, explained
from ferrule.toolkits.files.plans import plan_delete, plan_edits, plan_write
from ferrule.toolkits.files.reading import MAX_ENTRY_OFFSET, list_page, read_page
from ferrule.toolkits.files.search import search, split_glob
from ferrule.toolkits.files.seen import SeenFiles, seen_by, version_of
from ferrule.toolkits.settings import require_seconds, require_switch
from ferrule.tools import FunctionTool, RunContext, Toolkit, ToolResult
from ferrule.tools.base import Arguments, ToolOptions
from ferrule.tools.toolkit import ToolkitOptions

MAX_CONTEXT_LINES = 20
MAX_EDITS = 100
MAX_PATTERN_CHARS = 10_000

Position = Annotated[int, Field(ge=1)]
# Models that count from 0 mean the start too.
Offset = Annotated[int, Field(ge=0)]
Pattern = Annotated[str, Field(min_length=1, max_length=MAX_PATTERN_CHARS)]
PathText = Annotated[str, BeforeValidator(lambda path: str(path) if isinstance(path, PurePath) else path)]


class Edit(TypedDict):
    old_str: str
    new_str: str


def _write(scope: Scope, path: str, content: str, encoding: str | None = None) -> FileOperation:
    return FileOperation(scope, "write", path, partial(plan_write, content=content, codec=encoding))


def _edit(
    scope: Scope,
    path: str,
    old_str: str,
    new_str: str,
    replace_all: bool | None = None,
    encoding: str | None = None,
    more_edits: list[Edit] | None = None,
) -> FileOperation:
    replace_all = not scope.guarded if replace_all is None else replace_all
    edits = [
        (old_str, new_str, replace_all),
        *((edit["old_str"], edit["new_str"], False) for edit in more_edits or ()),
    ]
    return FileOperation(scope, "edit", path, partial(plan_edits, edits=edits, codec=encoding))


def _delete(scope: Scope, path: str) -> FileOperation:
    return FileOperation(scope, "delete", path, plan_delete)


_OPERATIONS: dict[str, Callable[..., FileOperation]] = {
    "write_file": _write,
    "edit_file": _edit,
    "delete_file": _delete,
}


class _Files:
    """The functions behind the tools. `direct` is the scope of a call that no model made."""

    def __init__(self, scope: Scope, direct: Scope, seen: SeenFiles, search_timeout: float = 0) -> None:
        self.scope = scope
        self.direct = direct
        self.seen = seen
        self.search_timeout = search_timeout

    def options(self, name: str) -> ToolOptions:
        options: ToolOptions = {"read_only": True}
        if name in _OPERATIONS:
            effect: Any = "delete" if name == "delete_file" else "write"
            options = {"effects": [effect], "preview": partial(self._preview, name)}
        if self.scope.asks and name in ("read_file", *_OPERATIONS):
            options["caution"] = partial(self._caution, name)
        return options

    async def _caution(self, name: str, arguments: Arguments, context: RunContext) -> str:
        def look(path: str) -> str:
            try:
                real = self.scope.resolve(path, follow=name != "delete_file")
            except ToolError:
                return ""  # The call itself will say what is wrong.
            found = self.scope.sensitivity(path, real, changing=name in _OPERATIONS)
            shared = " The model and the journal may get them." * bool(found and found[1] == "allow_secrets")
            return f"Caution: {found[0]}.{shared}" if found else ""

        return await in_thread(look, arguments["path"])

    def _scope(self, run: RunContext) -> Scope:
        return self.scope if run.from_model else self.direct

    async def _preview(self, name: str, arguments: Arguments) -> str:
        return await _OPERATIONS[name](self.scope, **arguments).preview()

    async def read_file(
        self,
        path: PathText,
        offset: Offset | None = None,
        limit: Position | None = None,
        column: Position = 1,
        page: Position | None = None,
        encoding: str | None = None,
        *,
        run: RunContext,
    ) -> str | Media:
        """Read a text file, a PDF, an Office document or an image. Each line comes as LINE|text, counted from 1.

        Args:
            path: The file.
            offset: The first line to show, counted from 1.
            limit: How many lines to show.
            column: Where to start within the first line, to continue a clipped one.
            page: The page, slide or sheet of a document to start at.
            encoding: Only to correct the detected one.
        """
        scope, seen = self._scope(run), seen_by(run, self.seen)

        def read() -> str | Media:
            real = scope.resolve(path)
            scope.admit(path, real, changing=False, approved=run.approved)
            with open_file(real) as file:
                scope.check_size(real, size_of(file))
                # Noted for a binary or too short file as well, or reading again could never clear it.
                seen.note(real, version_of(file))
                return read_page(
                    file,
                    scope.show(real),
                    offset=offset,
                    limit=limit,
                    column=column,
                    page=page,
                    encoding=encoding,
                )

        with explained("read", path):
            return await in_thread(read)

    async def write_file(
        self, path: PathText, content: str, encoding: str | None = None, *, run: RunContext
    ) -> str | ToolResult:
        """Create a text file and its folders, or replace a whole file. To change a part, use edit_file.

        Args:
            path: The file.
            content: Its whole new text.
            encoding: By default the file's own, or UTF-8.
        """
        return await _write(self._scope(run), path, content, encoding).apply(run, seen_by(run, self.seen))

    async def edit_file(
        self,
        path: PathText,
        old_str: str,
        new_str: str,
        replace_all: bool | None = None,
        encoding: str | None = None,
        more_edits: Annotated[list[Edit], Field(max_length=MAX_EDITS)] | None = None,
        *,
        run: RunContext,
    ) -> str | ToolResult:
        """Replace exact text in a file. old_str must occur exactly once, unless replace_all is true.

        Args:
            path: The file.
            old_str: The text to replace, with its indentation and without the LINE| prefixes.
            new_str: The text to put in its place.
            replace_all: Replace every occurrence.
            encoding: Only to correct the detected one.
            more_edits: Further replacements elsewhere in the file, as it is now. All are made, or none.
        """
        change = _edit(self._scope(run), path, old_str, new_str, replace_all, encoding, more_edits)
        return await change.apply(run, seen_by(run, self.seen))

    async def delete_file(self, path: PathText, *, run: RunContext) -> str | ToolResult:
        """Delete one file. Directories cannot be deleted.

        Args:
            path: The file.
        """
        return await _delete(self._scope(run), path).apply(run, seen_by(run, self.seen))

    def list_directory(
        self, path: PathText = ".", offset: Annotated[Offset, Field(le=MAX_ENTRY_OFFSET)] = 1
    ) -> str:
        """List a directory: its folders, which end in /, and its files with their sizes.

        Args:
            path: The directory.
            offset: The first entry to show.
        """
        with explained("list", path):
            starts = self.scope.starts(path)
            if starts == self.scope.roots and (len(starts) > 1 or not os.path.isdir(starts[0])):
                return "\n".join(self.scope.show(root) + "/" * (not os.path.isfile(root)) for root in starts)
            return list_page(starts[0], path, offset or 1, self.scope.secrets.withholds)

    async def glob(
        self, pattern: Pattern, path: PathText = ".", include_ignored: bool = False, offset: Offset = 1
    ) -> ToolResult:
        """Find files by name.

        Args:
            pattern: Such as *.md (this folder only), **/*.py (at any depth) or src/**/*.{js,ts}.
            path: The directory to search.
            include_ignored: Also find what .gitignore lists.
            offset: The first match to show.
        """
        pattern, path = split_glob(pattern, path)
        request = {"glob": pattern, "pattern": None, "include_ignored": include_ignored}
        return await search(self.scope, path, offset or 1, self.search_timeout, **request)

    async def grep(
        self,
        pattern: Pattern,
        path: PathText = ".",
        glob: str | None = None,
        context: Annotated[int, Field(ge=0, le=MAX_CONTEXT_LINES)] = 0,
        ignore_case: bool = False,
        include_ignored: bool = False,
        offset: Offset = 1,
        encoding: str | None = None,
    ) -> ToolResult:
        """Search the text of files and documents. Each matching line comes as PATH:LINE:text.

        Args:
            pattern: A Python regular expression, matched against one line at a time.
            path: The file or directory to search.
            glob: Only search files with such a name, such as *.py.
            context: How many lines to show before and after each match.
            ignore_case: Match upper and lower case alike.
            include_ignored: Also search what .gitignore lists.
            offset: The first match to show.
            encoding: Only to correct the detected one.
        """
        glob, path = split_glob(glob, path) if glob and "/" in glob else (f"**/{glob or '*'}", path)
        request = {"glob": glob, "pattern": pattern, "context": context, "ignore_case": ignore_case}
        request |= {"include_ignored": include_ignored, "encoding": encoding}
        return await search(self.scope, path, offset or 1, self.search_timeout, **request)


class FileTools(Toolkit):
    """Read, search and change files inside `allowed_paths`, which by default is the working directory.

    Secret files, git's hooks and Python's start-up files are refused. With `ask_if_sensitive`, they wait for approval.
    """

    def __init__(
        self,
        allowed_paths: AllowedPaths = None,
        max_file_size: int | None = None,
        read_only: bool = False,
        *,
        search_timeout: float = 20,
        allow_secrets: Allowed = False,
        ask_if_sensitive: bool = False,
        **options: Unpack[ToolkitOptions],
    ) -> None:
        require_seconds(search_timeout=search_timeout)
        require_switch(read_only=read_only, ask_if_sensitive=ask_if_sensitive)
        scope = Scope(allowed_paths, max_file_size, allow_secrets=allow_secrets, asks=ask_if_sensitive)
        files = _Files(scope, scope, SeenFiles(), search_timeout)
        names = ("read_file", *_OPERATIONS, "list_directory", "glob", "grep")
        tools = [FunctionTool(getattr(files, name), **files.options(name)) for name in names]
        if read_only:
            exclude = options.get("exclude") or ()
            options["exclude"] = [*([exclude] if isinstance(exclude, str) else exclude), *_OPERATIONS]
        # A model cannot guess these. It starts in the working directory without being told.
        roots = ", ".join(map(scope.show, scope.roots))
        instructions = "" if roots == "." else f"File tools can reach only: {roots}"
        super().__init__("files", tools, instructions=instructions, **options)


# The single tools are built separately, and still share what was read outside a run.
_seen_by_single_tools = SeenFiles()


class _SingleTool(FunctionTool[..., Any]):
    """Guards a model's calls like `FileTools`. A direct call is bound only by the settings given."""

    _function: str

    def __init__(
        self,
        allowed_paths: AllowedPaths = None,
        max_file_size: int | None = None,
        *,
        allow_secrets: Allowed = False,
        **options: Unpack[ToolOptions],
    ) -> None:
        scope = Scope(allowed_paths, max_file_size, allow_secrets=allow_secrets)
        direct = Scope(None, max_file_size, guarded=False) if allowed_paths is None else scope
        files = _Files(scope, direct, _seen_by_single_tools)
        super().__init__(getattr(files, self._function), **(files.options(self._function) | options))


class ReadTool(_SingleTool):
    """`read_file` alone."""

    _function = "read_file"


class WriteTool(_SingleTool):
    """`write_file` alone."""

    _function = "write_file"


class EditTool(_SingleTool):
    """`edit_file` alone. Without `allowed_paths`, a direct call replaces every match by default."""

    _function = "edit_file"
