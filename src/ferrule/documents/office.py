"""The XML parts of a Word or PowerPoint file, in the one spelling that the libraries know."""

import io
import posixpath
import re
import zipfile
from typing import Any

from lxml import etree  # type: ignore[import-untyped]

RELATIONS = "{http://schemas.openxmlformats.org/officeDocument/2006/relationships}"

_ALTERNATIVES = "{http://schemas.openxmlformats.org/markup-compatibility/2006}"
_STRICT = re.compile(rb"http://purl\.oclc\.org/ooxml/(\w+)/")
_parser = etree.XMLParser(resolve_entities=False, huge_tree=True)


class Parts(dict[str, bytes]):
    """By name. Pictures and other media are there but empty, so a damaged one costs nothing."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._names = {name.replace("\\", "/"): name for name in archive.namelist()}
        for name in self._names:
            data = self.original(name) if name.endswith((".xml", ".rels")) else b""
            if data.startswith((b"\xff\xfe", b"\xfe\xff")):
                data = etree.tostring(parse(data))
            # "Strict Open XML" has the same elements under other namespaces.
            self[name] = _STRICT.sub(rb"http://schemas.openxmlformats.org/\1/2006/", data)

    def original(self, name: str) -> bytes:
        return self._archive.read(self._names[name])

    def targets(self, name: str) -> dict[str, str]:
        """The parts that the part `name` refers to, by their ids there."""
        folder, file = posixpath.split(name)
        listing = self.get(f"{folder}/_rels/{file}.rels")
        return {
            link.get("Id"): posixpath.normpath(posixpath.join(folder, link.get("Target", ""))).lstrip("/")
            for link in (parse(listing) if listing else ())
        }

    def zipped(self) -> io.BytesIO:
        with zipfile.ZipFile(copy := io.BytesIO(), "w") as target:
            for name, data in self.items():
                target.writestr(name, data)
        return copy


def parse(data: bytes) -> Any:
    return etree.fromstring(data, _parser)


def unwrap(element: Any, children: Any) -> None:
    """Put `children` in the element's place."""
    for child in list(children):
        element.addprevious(child)
    element.getparent().remove(element)


def choose_alternatives(root: Any) -> None:
    """Newer content is stored twice. The form for old programs is often only a picture of it."""
    for forms in list(root.iter(f"{_ALTERNATIVES}AlternateContent")):
        with_text = [form for form in forms if any(map(str.strip, form.itertext()))]
        unwrap(forms, [child for form in with_text[:1] or forms[-1:] for child in form])
