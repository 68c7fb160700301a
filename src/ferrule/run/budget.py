"""Limits on one run."""

from dataclasses import dataclass

from ferrule.errors import ConfigError


@dataclass(frozen=True, slots=True, kw_only=True)
class Budget:
    """None means no limit. Delegates spend from it too, and a run resumed after a limit gets it afresh."""

    tokens: int | None = None
    """Input and output. Checked before each request, so the last one can go over."""
    cost: float | None = None
    """US dollars, checked likewise. The model's price must be known."""
    seconds: float | None = None
    """Time spent paused does not count."""
    repeated_failures: int | None = 5
    """How often one call may fail with no success in between."""
    output_retries: int = 2
    """How often an answer that does not fit the output schema is sent back."""

    def __post_init__(self) -> None:
        for name in ("tokens", "cost", "seconds", "repeated_failures"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, int | float) and value > 0):
                raise ConfigError(f"Budget({name}=) must be a positive number or None, not {value!r}.")
        if not isinstance(self.output_retries, int) or self.output_retries < 0:
            raise ConfigError(f"Budget(output_retries=) must be 0 or more, not {self.output_retries!r}.")
