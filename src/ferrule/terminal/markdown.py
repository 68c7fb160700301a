"""Markdown that is drawn while it arrives."""

import re
import time
from collections.abc import Iterable
from typing import ClassVar

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.live import Live
from rich.markdown import CodeBlock, Heading, Markdown, MarkdownElement, TableElement
from rich.segment import Segment, SegmentLines
from rich.style import Style
from rich.syntax import Syntax
from rich.table import Table

from ferrule.terminal.waiting import sign_of_life
from ferrule.text.safe import printable

# With HTML on, text such as List<T> would vanish. So would link definitions, and the addresses of images.
PARSER = (
    MarkdownIt("commonmark", {"html": False, "maxNesting": 100})
    .enable(["strikethrough", "table"])
    .disable(["reference", "image"])
)
_FENCE = re.compile(r"\s*(?:[-*+] +|\d+[.)] +)?(`{3,}|~{3,})([^`]*)$")
_CONTINUES = re.compile(r"\s|[-*+] |\d+[.)] ")
_SILENT_SECONDS = 1


class _Code(CodeBlock):
    """Without a margin, so that what is copied from the screen runs."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield Syntax("", self.lexer_name, theme=self.theme).highlight(str(self.text).rstrip())[:-1]


class _Heading(Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield self.text


class _Table(TableElement):
    """A narrow column folds its words, where rich would cut them off."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            if isinstance(table, Table):
                table.show_edge = False
                for column in table.columns:
                    column.overflow = "fold"
            yield table


class _Markdown(Markdown):
    elements: ClassVar[dict[str, type[MarkdownElement]]] = Markdown.elements | {
        "fence": _Code,
        "code_block": _Code,
        "heading_open": _Heading,
        "table_open": _Table,
    }

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        """Without the empty line that rich puts before a leading list or table."""
        started = False
        for segment in super().__rich_console__(console, options):
            started = started or not (isinstance(segment, Segment) and segment.text in ("", "\n"))
            if started:
                yield segment


def render_markdown(text: str) -> Markdown:
    """Links show their address, so that a label cannot hide where it leads."""
    markdown = _Markdown("", code_theme="ansi_dark", hyperlinks=False)
    markdown.parsed = PARSER.parse(printable(text))
    _mend(markdown.parsed)
    return markdown


def _mend(tokens: Iterable[Token]) -> None:
    for token in tokens:
        # Again, because an entity can stand for a control character.
        token.content = printable(token.content)
        if token.type == "softbreak":
            token.type = "hardbreak"  # A model means its line breaks, as in a poem or an address.
        _mend(token.children or ())


class LiveMarkdown:
    """Finished blocks are printed once and only the end of the last is redrawn, so a long answer stays cheap."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._lines: list[str] = []
        self._partial: list[str] = []
        self._fence = self._opening = ""
        self._heard = time.monotonic()
        self._live = Live(
            console=console,
            get_renderable=self._tail,
            transient=True,
            refresh_per_second=10,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._live.start()

    def _tail(self) -> RenderableType:
        console, lines = self._console, self._lines
        room = max(console.height - 3, 1)
        shown = [*lines[-room:], "".join(self._partial)]
        if len(lines) > room:  # What gives the rest its meaning: the fence, or a table's head.
            head = lines[: min(len(lines) - room, 2)] if lines[0].startswith("|") else []
            shown[:0] = head or ([self._opening] if self._fence and self._opening not in shown else [])
        text = "\n".join(line[-room * console.width :] for line in shown)
        drawn = console.render_lines(render_markdown(text), pad=False)[-room:]
        if text and (silence := time.monotonic() - self._heard) > _SILENT_SECONDS:
            drawn.append([Segment(sign_of_life("Thinking", silence, console.encoding), Style(dim=True))])
        return SegmentLines(drawn, new_lines=True)

    def add(self, text: str) -> None:
        self._heard = time.monotonic()
        *ends, rest = text.split("\n")
        for end in ends:
            line, self._partial = "".join([*self._partial, end]).removesuffix("\r"), []
            self._add_line(line)
        self._partial.append(rest)

    def _add_line(self, line: str) -> None:
        done = self._lines
        if done and not done[-1] and line and not self._fence and not _CONTINUES.match(line):
            self._lines = []
            self._live.refresh()  # Printing draws the last frame again, which still holds this block.
            if any(done):
                self._console.print(render_markdown("\n".join(done)), "")
        self._lines.append(line)
        if fence := _FENCE.match(line):
            if not self._fence:
                self._fence, self._opening = fence[1], line
            elif fence[1].startswith(self._fence) and not fence[2].strip():
                self._fence = ""

    def close(self) -> None:
        rest = "\n".join([*self._lines, "".join(self._partial)])
        self._lines, self._partial = [], []
        self._live.stop()
        if rest.strip():
            self._console.print(render_markdown(rest))
