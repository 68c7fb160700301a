"""How one host departs from the protocol it speaks."""

from typing import Literal, NamedTuple


class Quirks(NamedTuple):
    """The defaults suit a Chat Completions host of which nothing is known."""

    max_tokens_field: str = "max_tokens"
    seed_field: str = "seed"
    stream_options: bool = True
    """It takes `stream_options`, and without that would stream no usage."""
    output_format: Literal["json_schema", "json_object", "none"] = "json_schema"
    """The most that `response_format` may ask for."""
    needs_reasoning: bool = False
    """Every assistant message with calls must carry `reasoning_content`, if only an empty one."""
    needs_signature: bool = False
    """The first call of a message must carry a Gemini thought signature."""
    call_ids: str = ""
    """The pattern that call ids must match."""
    alternates: bool = False
    """A user message may follow neither a result nor another user message."""
    takes_names: bool = True
    """A message may say who wrote it."""
    cache_marks: bool = False
    """Its Claude models cache only what `cache_control` marks."""
    cache_breakpoints: bool = False
    """Its newer GPT models take `prompt_cache_breakpoint`."""
    reports_cost: bool = False
    """`usage.cost` is what it charged, in US dollars."""
