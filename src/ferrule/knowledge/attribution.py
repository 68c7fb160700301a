"""Citations for the embedded model, which is too small to write a passage's id when it is asked to.

A sentence is taken to cite the passages that it has its facts from: numbers and words that are in no other passage
of the search, and not in the question.
"""

import re
from collections import Counter
from collections.abc import Sequence

from ferrule.citations import cited, retrieved
from ferrule.messages import AnyMessage, HumanMessage
from ferrule.toolkits.ranking import terms_of

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|[。！？\n]")
_SURE = 3  # A number, or three words.


def missing_citations(answer: str, messages: Sequence[AnyMessage]) -> str:
    """What to add to `answer`, such as " [s1a2b3c]". Empty if it cites already, or rests on no passage."""
    asked = max((at for at, one in enumerate(messages) if isinstance(one, HumanMessage)), default=0)
    found = retrieved(messages[asked:])
    if not found or cited(answer, messages):
        return ""
    facts = {id: _facts(one.text) for id, one in found.items()}
    holders = Counter(fact for some in facts.values() for fact in some)
    sources: dict[str, None] = {}
    for sentence in _SENTENCE_END.split(answer):
        new = _facts(sentence) - _facts(messages[asked].content)
        shared = {
            id: _weight({fact for fact in new & some if holders[fact] == 1}) for id, some in facts.items()
        }
        best = max(shared, key=lambda id: shared[id])
        if shared[best] >= max(min(_SURE, _weight(new) / 2), 1):
            sources[best] = None
        # A sentence may join two passages. Beside the best, a bare number could be chance.
        sources |= dict.fromkeys(id for id in shared if shared[id] > _SURE)
    return "".join(f" [{id}]" for id in sources)


def _facts(text: str) -> set[str]:
    """Short words, such as "the", say nothing about where a sentence is from."""
    terms = (term for term in terms_of(text) if not term.endswith("-"))
    return {term for term in terms if term.isdigit() or len(term.encode()) > 3}


def _weight(facts: set[str]) -> int:
    return sum(_SURE if fact.isdigit() else 1 for fact in facts)
