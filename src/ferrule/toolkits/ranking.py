"""Finding short texts by their words, in any language and with no dictionary: BM25 over pieces of words."""

import heapq
import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

MAX_QUERY_CHARS = 2000

_SATURATION, _LENGTH_WEIGHT = 1.2, 0.75  # The usual k1 and b.
_WORTH_SHOWING = 0.2  # Of the best score.

# Thai, Lao, Myanmar, Khmer, kana and Han are written without spaces. Korean joins particles to its words.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U000323af"
_HAN = re.compile("[\u3400-\u9fff\U00020000-\U000323af]")
_JOINED = re.compile(f"[{_UNSPACED}\uac00-\ud7a3]")
_WORD = re.compile(f"[{_UNSPACED}]+|[\uac00-\ud7a3]+|[^ {_UNSPACED}\uac00-\ud7a3]+")
_CAMEL = re.compile(r"([a-z]|[A-Z](?=[A-Z][a-z]{2}))(?=[A-Z])")
_OPTIONAL_MARKS = re.compile("[\u0300-\u036f\u0591-\u05c7\u064b-\u0655]")  # Accents and vowel points.


class _Separators(dict[int, int]):
    """For `str.translate`. `\\w` would not do: it cuts Hindi and Thai words at every vowel sign."""

    def __missing__(self, code: int) -> int:
        self[code] = code if unicodedata.category(chr(code))[0] in "LMN" else ord(" ")
        return self[code]


_separators = _Separators()


def _words(text: str) -> list[str]:
    text = unicodedata.normalize("NFKD", text)
    text = unicodedata.normalize("NFC", _OPTIONAL_MARKS.sub("", text)).translate(_separators)
    # "PostgreSQL" is a word, and so is each half of "getWeather".
    whole = [word for word in text.split() if _CAMEL.search(word)]
    return _WORD.findall(" ".join([_CAMEL.sub(r"\1 ", text), *whole]).casefold())


@lru_cache(maxsize=1 << 16)
def _pieces(word: str) -> tuple[str, ...]:
    """What two forms of a word have in common: pairs of characters, or its beginning."""
    if _JOINED.match(word):
        pairs = [word[at : at + 2] for at in range(len(word) - 1)]
        korean = "\uac00" <= word[0] <= "\ud7a3"
        return (*pairs, *([word[0]] if korean or not pairs else _HAN.findall(word)))
    if len(word) > 3:
        word = word.removesuffix("s")
    return (word, word[:4] + "-") if len(word) > 3 and word.isalpha() else (word,)


def terms_of(text: str) -> Counter[str]:
    """What a search matches. Stored indexes hold these, so a change here needs a new format of theirs."""
    return Counter(piece for word in _words(text) for piece in _pieces(word))


def rarity(texts: int, holders: int) -> float:
    return math.log(1 + (texts - holders + 0.5) / (holders + 0.5))


def strength(count: Any, relative_length: Any) -> Any:
    """From 0 to 1, for a term that a text has `count` times. It takes arrays too."""
    return count / (count + _SATURATION * (1 - _LENGTH_WEIGHT + _LENGTH_WEIGHT * relative_length))


class Index:
    def __init__(self, texts: Iterable[str]) -> None:
        self._postings: dict[str, list[tuple[int, int]]] = {}
        self._lengths: list[int] = []
        for number, text in enumerate(texts):
            counts = terms_of(text)
            self._lengths.append(counts.total())
            for piece, count in counts.items():
                self._postings.setdefault(piece, []).append((number, count))
        self._average = sum(self._lengths) / (len(self._lengths) or 1)

    def search(self, query: str, limit: int) -> list[int]:
        """The positions of the texts that fit best, best first. Of equals, the earlier comes first."""
        scores = self.scores(query)
        best = heapq.nsmallest(limit, scores, key=lambda number: (-scores[number], number))
        return [number for number in best if scores[number] >= scores[best[0]] * _WORTH_SHOWING]

    def scores(self, query: str) -> dict[int, float]:
        """BM25 by position, as a share of the most that the query could score."""
        scores: defaultdict[int, float] = defaultdict(float)
        wanted = {piece: self._postings.get(piece, []) for piece in self._wanted(query)}
        weights = [rarity(len(self._lengths), len(postings)) for postings in wanted.values()]
        most = sum(weights)
        for weight, postings in zip(weights, wanted.values(), strict=True):
            for number, count in postings:
                scores[number] += weight / most * strength(count, self._lengths[number] / self._average)
        return scores

    def _wanted(self, query: str) -> Iterable[str]:
        wanted: list[str] = []
        for word in dict.fromkeys(_words(query[:MAX_QUERY_CHARS])):
            wanted += (pieces := _pieces(word))
            unknown = not any(piece in self._postings for piece in pieces)
            if unknown and len(word) >= (4 if word.isascii() else 3):
                # It may be inside a German compound, or behind an Arabic or Hebrew article.
                wanted += [piece for piece in self._postings if word in piece]
        return dict.fromkeys(wanted)
