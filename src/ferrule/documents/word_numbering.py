"""The numbers that Word shows before paragraphs, such as "4.2" or "(b)". The file holds only the rules."""

import re
from collections import defaultdict
from typing import Any

W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"

_LEVELS = 9
_ROMAN = dict(m=1000, cm=900, d=500, cd=400, c=100, xc=90, l=50, xl=40, x=10, ix=9, v=5, iv=4, i=1)  # noqa: C408
_ALPHABETS = {
    "lowerLetter": "abcdefghijklmnopqrstuvwxyz",
    "upperLetter": "ABCDEFGHIJKLMNOPQRSTUVWXYZ",
    "ganada": "가나다라마바사아자차카타파하",
    "decimalEnclosedCircle": "①②③④⑤⑥⑦⑧⑨⑩⑪⑫⑬⑭⑮⑯⑰⑱⑲⑳",
}


def setting(element: Any, path: str) -> str:
    """The value of a descendant, as in `setting(paragraph, "pPr/pStyle")`. Empty if there is none."""
    found = None if element is None else element.find(W + path.replace("/", f"/{W}"))
    return "" if found is None else str(found.get(f"{W}val", "true"))


class Numbering:
    def __init__(self, numbering: Any, styles: Any) -> None:
        self._lists = {one.get(f"{W}numId"): one for one in numbering.iter(f"{W}num")}
        self._rules = {one.get(f"{W}abstractNumId"): one for one in numbering.iter(f"{W}abstractNum")}
        self._styles = {one.get(f"{W}styleId"): one for one in styles.iter(f"{W}style")}
        self._counts: defaultdict[Any, dict[int, int]] = defaultdict(dict)
        """Lists that share their rules go on counting from each other."""
        self._begun: set[tuple[Any, int]] = set()

    def label(self, paragraph: Any) -> str:
        """Give it each paragraph in turn. Empty for one with a bullet or no number."""
        if (own := self._lists.get(self._inherited(paragraph, "numId"))) is None:
            return ""
        rules = self._rules.get(setting(own, "abstractNumId"))
        if linked := setting(rules, "numStyleLink"):
            shared = self._lists.get(setting(self._styles.get(linked), "pPr/numPr/numId"))
            rules = self._rules.get(setting(shared, "abstractNumId"))
        levels = {
            int(level.get(f"{W}ilvl", 0)): level
            for owner in (rules, own)
            for level in (() if owner is None else owner.iter(f"{W}lvl"))
        }
        depth = int(self._inherited(paragraph, "ilvl") or 0)
        counts = self._counts[rules]
        for above in range(min(depth, _LEVELS)):
            counts.setdefault(above, int(setting(levels.get(above), "start") or 0))
        restart = setting(own.find(f"{W}lvlOverride[@{W}ilvl='{depth}']"), "startOverride")
        if depth in counts and (not restart or (own, depth) in self._begun):
            counts[depth] += 1
        else:
            counts[depth] = int(restart or setting(levels.get(depth), "start") or 0)
        self._begun.add((own, depth))
        for below in range(depth + 1, _LEVELS):
            if setting(levels.get(below), "lvlRestart") != "0":
                counts.pop(below, None)
        if setting(levels.get(depth), "numFmt") == "bullet":
            return ""

        def number(place: re.Match[str]) -> str:
            at = int(place[1]) - 1
            form = "decimal" if setting(levels.get(depth), "isLgl") else setting(levels.get(at), "numFmt")
            return _spelled(counts.get(at, 1), form)

        return re.sub(r"%(\d)", number, setting(levels.get(depth), "lvlText"))

    def _inherited(self, paragraph: Any, name: str) -> str:
        owner, style, seen = paragraph, setting(paragraph, "pPr/pStyle"), set()
        while (
            not (value := setting(owner, f"pPr/numPr/{name}")) and style in self._styles and style not in seen
        ):
            seen.add(style)
            owner = self._styles[style]
            style = setting(owner, "basedOn")
        return value


def _spelled(number: int, form: str) -> str:
    """Any other way of counting is given in digits."""
    if form == "none":
        return ""
    if form in _ALPHABETS and 0 < number <= len(_ALPHABETS[form]):
        return _ALPHABETS[form][number - 1]
    if form in ("lowerRoman", "upperRoman") and 0 < number < 4000:
        letters = ""
        for sign, worth in _ROMAN.items():
            times, number = divmod(number, worth)
            letters += sign * times
        return letters if form == "lowerRoman" else letters.upper()
    return f"{number:02}" if form == "decimalZero" else str(number)
