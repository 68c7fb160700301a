"""Tokens used, and what they cost."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec import Struct

ON_OWN_HARDWARE = frozenset({"local", "ollama", "lmstudio", "llamacpp", "vllm"})


class Usage(Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True):
    """The tokens of one request, or the sum of several. The three finer counts lie within the first two."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    model: str = ""
    """`provider:id`, which finds the price."""
    billed: float | None = None
    """US dollars, when the provider itself said."""
    parts: tuple[Usage, ...] = ()
    """The requests of a sum. Each is priced alone, because prices have tiers."""
    web_searches: int = 0
    file_searches: int = 0
    """These two count the calls of the provider's own tools, which have a fee each."""

    @classmethod
    def sum(cls, usages: Iterable[Usage]) -> Usage:
        parts = tuple(part for usage in usages for part in usage.parts or (usage,) if part != NO_USAGE)
        inputs = outputs = cached = written = reasoning = web = files = 0
        for part in parts:
            inputs += part.input_tokens
            outputs += part.output_tokens
            cached += part.cached_tokens
            written += part.cache_write_tokens
            reasoning += part.reasoning_tokens
            web += part.web_searches
            files += part.file_searches
        return cls(inputs, outputs, cached, written, reasoning, "", None, parts, web, files)

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def cached_share(self) -> float:
        """How much of the input came from the provider's prompt cache, from 0 to 1."""
        return self.cached_tokens / self.input_tokens if self.input_tokens else 0.0

    @property
    def cost(self) -> float | None:
        """US dollars, or None where a price is unknown. Found when read, as the price list loads slowly."""
        if self.billed is not None:
            return self.billed
        if self.parts:
            costs = [part.cost for part in self.parts]
            return None if None in costs else sum(cost or 0.0 for cost in costs)
        if not self.model:
            return None if self.total_tokens else 0.0
        return self._listed_price()

    def _listed_price(self) -> float | None:
        """From the list that ships with genai-prices. Nothing is fetched."""
        provider, _, model_id = self.model.partition(":")
        if provider in ON_OWN_HARDWARE:
            return 0.0
        import genai_prices

        tokens = genai_prices.Usage(
            input_tokens=self.input_tokens,
            output_tokens=self.output_tokens,
            cache_read_tokens=self.cached_tokens,
            cache_write_tokens=self.cache_write_tokens,
            web_searches=self.web_searches or None,
            storage_searches=self.file_searches or None,
        )
        try:
            return float(genai_prices.calc_price(tokens, model_id, provider_id=provider).total_price)
        except (LookupError, ValueError):
            return None

    def to_dict(self) -> dict[str, int | float | None]:
        return {
            "input_tokens": self.input_tokens,
            "output_tokens": self.output_tokens,
            "total_tokens": self.total_tokens,
            "cached_tokens": self.cached_tokens,
            "reasoning_tokens": self.reasoning_tokens,
            "cost": self.cost,
        }

    def __repr__(self) -> str:
        return f"Usage(input_tokens={self.input_tokens}, output_tokens={self.output_tokens})"


NO_USAGE = Usage()
