"""The embedded model and the embedded embedder together. The first run downloads them."""

import pytest

from ferrule import Agent
from ferrule.models import Local
from ferrule.toolkits import KnowledgeTools
from tests.support.documents import deck, docx, pdf, saved, workbook

pytest.importorskip("xllamacpp", reason="needs the 'local' extra")
pytestmark = pytest.mark.embedded


def test_it_answers_from_mixed_documents_and_cites_the_right_page(write):
    write(
        {
            "handbook.pdf": pdf(
                "Our office opens at eight.", "Every employee has 27 days of paid holiday a year."
            ),
            "security.docx": docx("A lost badge must be reported to the front desk."),
            "plan.pptx": saved(deck(("Launch", "The Heron pump ships on 14 March."))),
            "prices.xlsx": saved(workbook(Prices=[["Product", "Price"], ["Heron pump", 940]])),
        }
    )
    agent = Agent(Local(max_tokens=60), tools=KnowledgeTools("docs", "index.db"))
    result = agent.run("How many days of holiday do I get?")
    assert "27" in result.content
    assert [(one.path, one.page) for one in result.citations] == [("docs/handbook.pdf", 2)]
