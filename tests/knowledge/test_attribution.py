import pytest

from ferrule.citations import cited, passage, to_line
from ferrule.knowledge.attribution import missing_citations
from ferrule.messages import HumanMessage, ToolMessage

PAGES = [
    passage("a.pdf", 1, "Every employee has 27 days of paid holiday a year."),
    passage("a.pdf", 2, "A hotel may cost at most 185 euros a night."),
    passage("a.pdf", 3, "A lost badge must be reported to the front desk. The dishwasher runs at noon."),
]
SEARCH = ToolMessage("\n".join(map(to_line, PAGES)), "1", "search_knowledge")


@pytest.mark.parametrize(
    ("answer", "pages"),
    [
        ("Prices vary greatly with the season. However, it seems the limit is 185 euros.", [2]),
        ("You get 27 days. Report the loss at the front desk.", [1, 3]),
        ("It is 185 euros, and you get 27 days of paid holiday.", [1, 2]),
        ("It is 185 euros in room 27.", [2]),
        ("Noon.", [3]),
        ("The documents do not say what a hotel may cost each night.", []),
        ("It is 200 dollars in most cities.", []),
        (f"185 euros [{PAGES[0].id}]", [1]),
    ],
)
def test_an_answer_cites_the_passages_that_it_has_its_facts_from(answer, pages):
    messages = [HumanMessage("What may a hotel cost per night?"), SEARCH]
    assert [one.page for one in cited(answer + missing_citations(answer, messages), messages)] == pages


def test_the_searches_of_an_earlier_turn_do_not_count():
    assert (
        missing_citations("185 euros.", [HumanMessage("Hotel?"), SEARCH, HumanMessage("And 37 * 5?")]) == ""
    )
