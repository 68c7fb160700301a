import pytest

from ferrule import ConfigError
from ferrule.toolkits import BashTool, FileTools, HttpTools, SqlTools


@pytest.mark.parametrize("value", [None, 0, "false"])
@pytest.mark.parametrize(
    ("build", "switch"),
    [
        (lambda **switch: SqlTools("shop.db", **switch), "read_only"),
        (FileTools, "read_only"),
        (HttpTools, "trust_proxy"),
        (BashTool, "ask_to_leave"),
    ],
)
def test_only_true_or_false_decides_a_guard(build, switch, value):
    with pytest.raises(ConfigError, match=f"{switch}= must be True or False"):
        build(**{switch: value})
