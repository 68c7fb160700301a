"""HTML as Markdown, at a cost that no page can raise beyond the limits here.

markdownify recurses, and its parser does not know that `<li>` ends the item before it. So a first pass
writes the page again: only tags that carry meaning, all of them closed, to a bounded depth and size.
"""

import re
from html import escape
from html.parser import HTMLParser
from textwrap import indent
from typing import Any
from urllib.parse import urljoin

from markdownify import MarkdownConverter

from ferrule.documents.document import markdown_table
from ferrule.documents.formulas import Formula, linear

MAX_DEPTH = 40
MAX_ELEMENTS = 30_000
MAX_TOKENS = 300_000
MAX_CHARS = 2_000_000
MAX_SPAN = 50
CUT_SHORT = "[The page goes on, beyond the size that can be converted.]"

_VOID = {"br", "hr", "img"}
_INLINE = {"a", "b", "strong", "i", "em", "code", "kbd", "del", "s", "sub", "sup", "br", "img"}
_BLOCKS = {"p", "pre", "blockquote", "hr", "ul", "ol", "li", "dl", "dt", "dd"} | {
    f"h{n}" for n in range(1, 7)
}
_KEPT = _INLINE | _BLOCKS | {"table", "caption", "tr", "td", "th"}
_DIVISIONS = {
    *("div", "section", "article", "main", "header", "footer", "nav", "aside", "form", "fieldset"),
    *("figure", "figcaption", "details", "summary", "address", "center", "option", "button"),
}
_UNSEEN = {"script", "style", "template", "svg", "iframe", "title"}
# For each tag, the open tags that it ends, and those beyond which it does not look.
_ENDS = {
    "li": ({"li"}, {"ul", "ol", "table"}),
    "tr": ({"tr", "caption"}, {"table"}),
    "a": ({"a"}, {"table"}),
    **dict.fromkeys(("td", "th"), ({"td", "th"}, {"table"})),
    **dict.fromkeys(("dt", "dd"), ({"dt", "dd"}, {"dl", "table"})),
}


class _Full(Exception):
    pass


class _Simplifier(HTMLParser):
    def __init__(self, base: str, limited: bool) -> None:
        super().__init__()
        self._limited = limited
        self._formula: list[Formula] = []
        """The open elements of a MathML formula."""
        self.parts: list[str] = []
        self.title = ""
        self._base = base
        self._open: list[str] = []
        self._next_number: dict[int, int] = {}
        self._unseen: list[str] = []
        self._starts_group = False
        self._elements = self._chars = self._tokens = 0

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if self._unseen or tag in _UNSEEN:
            if not self._unseen or tag == self._unseen[0]:
                self._unseen.append(tag)
            return
        if self._formula or tag == "math":
            self._start_in_formula(tag)
            return
        given = {name: value or "" for name, value in attrs}
        if tag == "base":
            self._base = self._link(given.get("href", "")) or self._base
        self._starts_group |= tag in ("thead", "tbody", "tfoot")
        if tag in _ENDS:
            self._close(*_ENDS[tag])
        if tag in _BLOCKS or tag in _DIVISIONS or tag == "table":
            self._close({"p"}, {"table"})
        if tag in _KEPT and len(self._open) < MAX_DEPTH:
            self._start(tag, given)
        elif tag in _DIVISIONS or tag in _KEPT - _INLINE:
            self._break_line()

    def _start(self, tag: str, given: dict[str, str]) -> None:
        kept = ""
        if tag == "a" and (link := self._link(given.get("href", ""))):
            kept = f' href="{escape(link)}"'
        elif tag == "img":
            if not given.get("alt"):
                return
            kept = f' alt="{escape(given["alt"])}" src="{escape(self._link(given.get("src", "")))}"'
        elif tag in ("td", "th"):
            spans = {
                name: re.match(r"\s*(\d{1,4})", given.get(name, ""), re.ASCII)
                for name in ("colspan", "rowspan")
            }
            kept = "".join(f' {name}="{span[1]}"' for name, span in spans.items() if span)
        elif tag == "tr" and self._starts_group:
            kept, self._starts_group = ' first=""', False
        elif tag == "ol":
            start = int(given["start"]) if re.fullmatch("[0-9]{1,9}", given.get("start", "")) else 1
            self._next_number[len(self._open) + 1] = start
        elif tag == "li" and self._open[-1:] == ["ol"]:
            kept = f' value="{self._next_number[len(self._open)]}"'
            self._next_number[len(self._open)] += 1
        if tag in _VOID:
            self._write(f"<{tag}{kept}/>")  # Without the slash, Beautiful Soup takes quadratic time.
        else:
            self._write(f"<{tag}{kept}>")
            self._open.append(tag)

    def _start_in_formula(self, tag: str) -> None:
        if len(self._formula) < MAX_DEPTH:
            element = Formula(tag, [])
            if self._formula:
                self._formula[-1].parts.append(element)
            self._formula.append(element)

    def _end_in_formula(self, tag: str) -> None:
        whole, tags = self._formula[0], [element.tag for element in self._formula]
        if tag in tags:
            del self._formula[len(tags) - 1 - tags[::-1].index(tag) :]
        elif tag in _KEPT or tag in _DIVISIONS:  # The formula was never closed.
            self._formula.clear()
        if not self._formula:
            self.handle_data(linear(whole))
            if tag != "math":
                self.handle_endtag(tag)

    def handle_endtag(self, tag: str) -> None:
        if self._unseen:
            if tag == self._unseen[0]:
                self._unseen.pop()
        elif self._formula:
            self._end_in_formula(tag)
        elif tag in _DIVISIONS:
            self._break_line()
        else:
            self._close({tag}, {"table"})

    def handle_data(self, data: str) -> None:
        if self._unseen == ["title"]:
            self.title = (self.title + data)[:300]
        elif self._formula and not self._unseen:
            self._formula[-1].parts.extend(filter(None, [data.strip()]))
        elif not self._unseen:
            text = data if "pre" in self._open else re.sub(r"\s+", " ", data)
            starts_line = self.parts[-1:] == ["<br/>"] and "pre" not in self._open
            if text := text.lstrip() if starts_line else text:
                self._write(escape(text, quote=False))

    def updatepos(self, i: int, j: int) -> int:
        """The parser calls this for each piece that it has read, kept or not."""
        self._tokens += i < j
        if self._limited and self._tokens > MAX_TOKENS:
            raise _Full
        return j

    def parse_marked_section(self, i: int, report: bool = True) -> int:
        """Browsers read `<![...` as a comment, where this parser would raise."""
        return self.parse_bogus_comment(i, report)

    def _close(self, tags: set[str], limits: set[str]) -> None:
        for index in reversed(range(len(self._open))):
            if self._open[index] in tags:
                self.parts += [f"</{tag}>" for tag in reversed(self._open[index:])]
                del self._open[index:]
                return
            if self._open[index] in limits:
                return

    def _break_line(self) -> None:
        while self.parts[-1:] == [" "] and "pre" not in self._open:
            self.parts.pop()
        if self.parts[-1:] != ["<br/>"]:
            self._write("<br/>")

    def _write(self, part: str) -> None:
        if not self._limited:
            self.parts.append(part)
            return
        self.parts.append(part[: MAX_CHARS - self._chars])
        self._chars += len(part)
        if part.startswith("<"):
            self._elements += 1 + len(self._open) // 8  # The converter walks up from each one.
        if self._chars > MAX_CHARS or self._elements > MAX_ELEMENTS:
            raise _Full

    def _link(self, target: str) -> str:
        try:
            link = urljoin(self._base, target.strip()) if target and target[0] != "#" else ""
        except ValueError:
            return ""
        return link if link.startswith(("http:", "https:", "mailto:")) and len(link) <= 2_000 else ""


class _Converter(MarkdownConverter):
    _repeatable = MAX_CHARS
    """How much text may still be copied into the rows that cells span."""

    def convert_td(self, el: Any, text: str, parent_tags: set[str]) -> str:
        el["text"] = text
        return f"{text} "

    convert_th = convert_td

    def convert_tr(self, el: Any, text: str, parent_tags: set[str]) -> str:
        return f"{text}\n"

    def convert_table(self, el: Any, text: str, parent_tags: set[str]) -> str:
        """Markdown has no merged cells, so a cell that spans rows is repeated in each."""
        if "td" in parent_tags or "th" in parent_tags or not el.find("tr", recursive=False):
            return f"\n\n{text}\n\n"
        rows: list[list[str]] = []
        spanning: dict[int, tuple[str, int]] = {}  # By column: the text, and the last row that it covers.
        for at, row in enumerate(el.find_all("tr", recursive=False)):
            if row.has_attr("first") or self._repeatable < 0:
                spanning = {}
            spanning = {column: span for column, span in spanning.items() if span[1] >= at}
            cells = {column: span[0] for column, span in spanning.items()}
            self._repeatable -= sum(map(len, cells.values())) + 3 * max(cells, default=0) + len(cells)
            column = 0
            for cell in row.find_all(("td", "th"), recursive=False):
                while column in cells:
                    column += 1
                down = int(cell.get("rowspan", 1)) or MAX_ELEMENTS  # 0 means to the end of the group.
                for across in range(max(min(int(cell.get("colspan", 1)), MAX_SPAN), 1)):
                    cells[column] = "" if across else cell["text"]
                    if down > 1:
                        spanning[column] = cells[column], at + down - 1
                    column += 1
            if cells:
                rows.append([cells.get(column, "") for column in range(max(cells) + 1)])
        others = (part for part in el.children if part.name != "tr")  # A caption, or text that strayed.
        return f"\n\n{' '.join(part.get_text().strip() for part in others)}\n\n{markdown_table(rows)}\n\n"

    def convert_li(self, el: Any, text: str, parent_tags: set[str]) -> str:
        """The original numbers each item by counting all those before it."""
        bullet = f"{el['value']}. " if el.has_attr("value") else "- "
        return bullet + indent(text.strip(), " " * len(bullet)).lstrip() + "\n" if text.strip() else ""


def to_markdown(html: str, url: str, *, limited: bool = True) -> str:
    """Without `limited`, the caller must bound the time and memory itself."""
    page, note = _Simplifier(url, limited), ""
    try:
        # Never closed: an unfinished last tag is dropped, as in a browser. Closing rescans it for each "<".
        page.feed(f"{html}\n")
        page.handle_endtag("math")
    except _Full:
        note = CUT_SHORT
    converter = _Converter(
        heading_style="atx",
        escape_asterisks=False,
        escape_underscores=False,
        sub_symbol="<sub>",
        sup_symbol="<sup>",
    )
    lines = converter.convert("".join(page.parts)).split("\n")
    text = re.sub(r"\n{3,}", "\n\n", "\n".join(line.rstrip() for line in lines)).strip()
    title = " ".join(page.title.split())
    return "\n\n".join(filter(None, [title and f"Title: {title}", text, note]))
