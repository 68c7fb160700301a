"""Whatever a docstring says besides its parameters and its result reaches the model."""

import pytest

from ferrule import tool

GOOGLE = "Args:\n    amount: In\n        cents.\n    to (str): Who gets it.\n\nReturns:\n    A receipt."
NUMPY = (
    "Parameters\n----------\namount : int\n    In cents.\n\nto : str\n    Who gets it.\n\n"
    "Returns\n-------\nstr\n    A receipt."
)
SPHINX = ":param amount: In\n    cents.\n:type amount: int\n:param str to: Who gets it.\n:returns: A receipt."


def described(doc):
    def pay(amount: int, to: str): ...

    pay.__doc__ = doc
    made = tool(pay)
    return made.description, [entry.get("description") for entry in made.parameters["properties"].values()]


@pytest.mark.parametrize("parameters", [GOOGLE, NUMPY, SPHINX], ids=["google", "numpy", "sphinx"])
@pytest.mark.parametrize(
    "remark",
    [
        "Note:\n    Never use it for refunds.",
        "Warning: never use it for refunds.",
        "Never use it for refunds.\nAsk first.",
        "Raises:\n    ValueError: Over 10,000.",
        'Examples:\n    pay(100, "Mina")',
        "Notes\n-----\nNever use it for refunds.",
        ".. warning::\n\n    Never use it for refunds.",
        ":raises ValueError: Over 10,000.",
        "注意：\n    不要用于退款。",
    ],
)
def test_a_remark_is_kept_before_or_after_the_parameters(parameters, remark):
    expected = (f"Pay.\n\n{remark}", ["In cents.", "Who gets it."])
    assert described(f"Pay.\n\n{parameters}\n\n{remark}") == expected
    assert described(f"Pay.\n\n{remark}\n\n{parameters}") == expected


def test_a_note_among_the_parameters_is_kept():
    doc = "Pay.\n\nArgs:\n    amount: In cents.\n    context: The run.\n\n    Note:\n        No refunds."
    assert described(doc) == ("Pay.\n\nNote: No refunds.", ["In cents.", None])


def test_parameters_that_cannot_be_read_stay_in_the_description():
    doc = "Pay.\n\nArgs:\n    amount - in cents\n    to - who gets it"
    assert described(doc) == (doc, [None, None])
