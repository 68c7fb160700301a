"""What the reader gives."""

from collections.abc import Iterable, Sequence

from msgspec import Struct

from ferrule.errors import ToolError

ENCRYPTED = "is encrypted. Save a copy without the password."
DAMAGED = "content that is damaged"
PICTURES_ONLY = "only pictures, as in a scan"

_LISTED_PAGES = 10


class DocumentError(ToolError):
    """A file gives no text. `reason` reads on after the file's name."""

    def __init__(self, reason: str, name: str = "The file") -> None:
        super().__init__(f"{name} {reason}")
        self.reason = reason


def lacks_extra(extra: str) -> str:
    """A reason for a `DocumentError`."""
    return f"needs the '{extra}' extra. Install it from your copy of Ferrule with: pip install \".[{extra}]\""


class Page(Struct, frozen=True):
    number: int | None
    """Counted from 1. None in a file that has no pages."""
    text: str
    unread: str = ""
    """Why some or all of the page is missing from `text`."""


class Document(Struct, frozen=True):
    pages: list[Page]
    unit: str = ""
    """What a page is called: "page", "slide" or "sheet". Empty in a file that has none."""
    markdown: bool = True
    """False for plain text and source code, where a leading # is no heading."""

    def page_text(self, page: Page) -> str:
        """The page under a line that names it."""
        label = f"[{self.unit.capitalize()} {page.number}]" if self.unit else ""
        return "\n".join(filter(None, [label, page.text, page.unread and f"[Not read: {page.unread}.]"]))

    @property
    def text(self) -> str:
        return "\n".join(map(self.page_text, self.pages))

    @property
    def unread(self) -> str:
        """What is missing from the text, and why. Empty when nothing is."""
        reasons: dict[str, list[str]] = {}
        for page in self.pages:
            if page.unread:
                reasons.setdefault(page.unread, []).append(str(page.number))
        return "; ".join(self._place(numbers) + reason for reason, numbers in reasons.items())

    def _place(self, numbers: list[str]) -> str:
        more = f" and {len(numbers) - _LISTED_PAGES:,} more" if len(numbers) > _LISTED_PAGES else ""
        listed = ", ".join(numbers[:_LISTED_PAGES]) + more
        return f"{self.unit}{'s' * (len(numbers) > 1)} {listed}: " if self.unit else ""


def markdown_table(rows: Iterable[Sequence[str]]) -> str:
    """The first row is the header. A bar or a line break in a cell would move the cells after it."""
    cells = [[" ".join(cell.split()).replace("|", "\\|") for cell in row] for row in rows]
    if not cells:
        return ""
    width = max(map(len, cells))
    cells[:1] = [cells[0] + [""] * (width - len(cells[0])), ["---"] * width]
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)
