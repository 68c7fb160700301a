"""PDF, Word, PowerPoint, Excel, HTML and text files as Markdown, with their pages, headings and tables."""

from ferrule.documents.document import Document, DocumentError, Page
from ferrule.documents.reader import is_document, read_document

__all__ = ["Document", "DocumentError", "Page", "is_document", "read_document"]
