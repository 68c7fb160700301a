"""What each model takes. A new model is one more row, and until it has one it is treated like its family's newest.

A row that is wrong costs one refused request, after which `refusals.py` corrects it for the process.
"""

import re
from functools import lru_cache
from typing import Literal, NamedTuple

DEFAULT_GPT = "gpt-6-luna"
DEFAULT_CLAUDE = "claude-sonnet-5-5"
DEFAULT_GEMINI = "gemini-3.8-flash"

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


class Profile(NamedTuple):
    """The defaults suit a model of which nothing is known: it is sent what the user asked for."""

    family: Literal["", "gpt", "claude", "gemini"] = ""
    max_output: int | None = None
    """Tokens in one reply, thinking included."""
    output_reserved: bool = False
    """`max_output` is set aside from the window, whatever a request asks for."""
    efforts: tuple[str, ...] | None = None
    """Those of `EFFORTS` that it takes. None where that is unknown."""
    effort_as_budget: bool = False
    """It is given a number of tokens to think with, in place of an effort."""
    thinks_unasked: bool = False
    thinking_off: str = ""
    """Claude's `thinking.type` for the effort "none", where leaving the field out does not do."""
    binds_thinking: bool = False
    """Its thinking blocks are valid only after the very prefix that they were written after."""
    temperature: Literal["always", "without_thinking", "never"] = "always"
    forces_calls: bool = True
    """It takes a `tool_choice` that forces a call."""
    signs_calls: bool = False
    """Gemini 3 and later want a thought signature on calls, and take tools and an output schema together."""
    chat_only: bool = False
    """OpenAI does not offer it through Responses."""
    defers_tools: bool = False
    """A tool can be introduced in the middle of a conversation, in the maker's own protocol."""
    takes_breakpoints: bool = False
    """GPT-5.6 and later cache a prompt only at its end, and at each `prompt_cache_breakpoint`."""
    max_optional_fields: int | None = None
    max_union_fields: int | None = None
    """The two limits on an output schema that it can be held to."""
    image_types: tuple[str, ...] = ("image/png", "image/jpeg", "image/gif", "image/webp")
    max_image_pixels: int = 16_000
    """On the longer side."""
    max_image_bytes: int = 15_000_000


def _between(lowest: str, highest: str, *, none: bool = False) -> tuple[str, ...]:
    return ("none",) * none + EFFORTS[EFFORTS.index(lowest) : EFFORTS.index(highest) + 1]


_GPT = Profile(
    "gpt",
    128_000,
    True,
    _between("low", "max"),
    thinks_unasked=True,
    temperature="without_thinking",
    defers_tools=True,
    takes_breakpoints=True,
)
_GPT_5 = _GPT._replace(takes_breakpoints=False)
_GPT_4 = Profile("gpt", efforts=())
_CLAUDE = Profile(
    "claude",
    128_000,
    efforts=_between("low", "max"),
    thinks_unasked=True,
    binds_thinking=True,
    temperature="never",
    forces_calls=False,
    defers_tools=True,
    max_optional_fields=24,
    max_union_fields=16,
    max_image_pixels=8000,
    max_image_bytes=3_750_000,
)
_CLAUDE_5 = _CLAUDE._replace(
    efforts=_between("low", "max", none=True),
    thinking_off="disabled",
    binds_thinking=False,
    forces_calls=True,
)
_CLAUDE_4_7 = _CLAUDE_5._replace(thinks_unasked=False, thinking_off="")
_CLAUDE_4_6 = _CLAUDE_4_7._replace(
    efforts=("none", "low", "medium", "high", "max"), temperature="without_thinking"
)
_CLAUDE_4_5 = _CLAUDE_4_6._replace(max_output=64_000, efforts=EFFORTS, effort_as_budget=True)
_CLAUDE_4 = _CLAUDE_4_5._replace(max_output=32_000, defers_tools=False)
_GEMINI = Profile(
    "gemini",
    efforts=_between("low", "xhigh"),
    thinks_unasked=True,
    signs_calls=True,
    image_types=("image/png", "image/jpeg", "image/webp", "image/heic", "image/heif"),
)
_GEMINI_2_5 = _GEMINI._replace(efforts=_between("none", "high"), effort_as_budget=True, signs_calls=False)

# The first match wins. A family's last row is its newest model, and catches the names that come after it.
# A pattern ends with `$` where a version ends, so that 5.1 does not also catch 5.10.
_ROWS: tuple[tuple[str, Profile], ...] = (
    (r"gpt-oss", Profile(efforts=_between("low", "high"), thinks_unasked=True)),
    (r"gpt-.*(search|audio)", _GPT_4._replace(chat_only=True)),
    (r"gpt-[34]|chatgpt-4o|gpt-5-chat", _GPT_4),
    (r"o[134]$", _GPT_5._replace(max_output=100_000, output_reserved=False, efforts=_between("low", "high"))),
    (r"gpt-5-\d-chat", _GPT_5._replace(max_output=16_384, output_reserved=False, efforts=("medium",))),
    (r"gpt-5-pro", _GPT_5._replace(efforts=("high",))),
    (r"gpt-5-\d-pro", _GPT_5._replace(efforts=_between("medium", "xhigh"))),
    (r"gpt-5-1$", _GPT_5._replace(efforts=_between("low", "high", none=True), thinks_unasked=False)),
    (r"gpt-5-[234]$", _GPT_5._replace(efforts=_between("low", "xhigh", none=True), thinks_unasked=False)),
    (r"gpt-5-5$", _GPT_5._replace(efforts=_between("low", "xhigh", none=True))),
    (r"gpt-(5-6|6-sol|6-luna|6-1-terra)$", _GPT._replace(efforts=_between("low", "max", none=True))),
    (r"gpt-5(?!-\d$)$", _GPT_5._replace(efforts=_between("minimal", "high"))),
    (r"gpt-\d", _GPT),
    (r"claude-3-5", _CLAUDE_4._replace(max_output=8192, efforts=())),
    (r"claude-(3-[a-z]|v?2|instant)", _CLAUDE_4._replace(max_output=4096, efforts=())),
    (r"claude-\w+-4-5$", _CLAUDE_4_5),
    (r"claude-\w+-4-6$", _CLAUDE_4_6),
    (r"claude-\w+-4-[78]$", _CLAUDE_4_7),
    # These refuse a request whose input and output limit together exceed the window, so the limit stays low.
    (r"claude-(3-7|4|\w+-4)$", _CLAUDE_4),
    (r"claude-(sonnet|opus)-5(?!-\d$)$", _CLAUDE_5),
    (r"claude-(fable|mythos)-5(?!-\d$)$", _CLAUDE._replace(binds_thinking=False, forces_calls=True)),
    (r"claude-haiku-5-5$", _CLAUDE_5._replace(binds_thinking=True)),
    (r"claude-sonnet-5-5$", _CLAUDE._replace(efforts=_CLAUDE_5.efforts, thinking_off="between_tools")),
    (r"claude-", _CLAUDE),
    (r"gemma-?[123]", Profile(efforts=())),
    (r"gemma-?\d", Profile(efforts=("minimal", "high"))),
    (r"gemini-(1|2-0|2-5-flash-image)$", _GEMINI_2_5._replace(efforts=())),
    (r"gemini-2-5-pro", _GEMINI_2_5._replace(efforts=_between("minimal", "high"))),
    (r"gemini-2-5", _GEMINI_2_5),
    (r"gemini-3-pro", _GEMINI._replace(efforts=("low", "high"))),
    (r"gemini-(3-1-pro|3-[78]-flash|4-argon|4-carbon)$", _GEMINI._replace(efforts=_between("low", "high"))),
    (r"gemini-3$", _GEMINI._replace(efforts=_between("minimal", "high"))),
    (r"gemini-", _GEMINI),
)

# Models that their makers have shut down, or have set a date for.
_RETIRED = (
    r"gpt-[34]|chatgpt-4o|o[134]$|gpt-5(?!-\d$)$|gpt-5-\d-chat|gpt-5-[12]-codex"
    r"|claude-(v?2|3|4|\w+-4(?!-\d$)|\w+-4-[01]|(sonnet|opus)-4-5)$|gemini-([12]|3-pro|4-argon)$"
)
_DEFAULTS = {"gpt": DEFAULT_GPT, "claude": DEFAULT_CLAUDE, "gemini": DEFAULT_GEMINI}


def _matches(pattern: str, model: str) -> bool:
    """Hosts put their own prefixes before a name, and write its version with dots or with hyphens."""
    name = model.lower().rpartition("/")[2].replace(".", "-")
    pattern = pattern.replace("$", r"(?![a-z0-9])")
    return re.match(rf"(ft:|([a-z]+-)*(anthropic|openai|google)-)?({pattern})", name) is not None


@lru_cache(maxsize=256)
def profile_of(model: str) -> Profile:
    return next((profile for pattern, profile in _ROWS if _matches(pattern, model)), Profile())


def successor_of(model: str) -> str | None:
    """A current model to use in place of a retired one. None for any other."""
    return _DEFAULTS.get(profile_of(model).family) if _matches(_RETIRED, model) else None


@lru_cache(maxsize=256)
def input_window(provider: str, model: str) -> int | None:
    """How many tokens a request may hold, from the list that ships with genai-prices. Nothing is fetched."""
    profile = profile_of(model)
    window = _listed_window(provider, model) or _listed_window(None, model.rpartition("/")[2])
    if window is None and profile.family:
        window = _listed_window(None, _DEFAULTS[profile.family])
    reserved = (profile.max_output or 0) if profile.output_reserved else 0
    return window - reserved if window and window > 2 * reserved else window


def _listed_window(provider: str | None, model: str) -> int | None:
    from genai_prices.data_snapshot import get_snapshot

    try:
        return get_snapshot().find_provider_model(model, None, provider, None)[1].context_window
    except LookupError:
        return None


def nearest_effort(wanted: str, taken: tuple[str, ...]) -> str | None:
    """The lowest effort that is taken and is at least `wanted`, or else the highest."""
    return next((effort for effort in EFFORTS[EFFORTS.index(wanted) :] if effort in taken), None) or next(
        (effort for effort in reversed(EFFORTS) if effort in taken), None
    )
