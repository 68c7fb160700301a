"""What an evaluation is made of."""

import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from ferrule.agent import Agent
from ferrule.batch.job import Rows
from ferrule.batch.options import BatchOptions, check_options
from ferrule.batch.scoring.checks import named_checks
from ferrule.batch.scoring.tally import read_share
from ferrule.documents.tables.columns import RowTemplate
from ferrule.errors import ConfigError
from ferrule.evals.stand_ins import read_tool_results
from ferrule.protocols import Model

MAX_VARIANTS = 20
MAX_REPEAT = 100


@dataclass(frozen=True)
class Variant:
    """One side of a comparison: an agent with its own prompt, or the `results` file of an earlier run."""

    agent: Agent | None = None
    prompt: str | None = None
    results: str | os.PathLike[str] | None = None


class Eval:
    """Cases, the checks that their answers must pass, and who answers them.

    Args:
        agents: An agent, or names with agents or variants. The first is the baseline of the others.
        cases: Dicts, or the path of anything that a batch reads.
        checks: For every case: checks, and functions of an `Outcome`. A case's `checks` adds its own.
        prompt: A template over a case.
        repeat: How often each case runs.
        allow: The names of tools that really run although they have effects, or True for all.
        tool_results: What tools return in place of running, by name.
        judge: The model for `Judge` checks. Left out: `FERRULE_MODEL`. The embedded one judges only if named.
        deps_for: Builds a run's deps from its case's `deps`.
        threshold: The least score of each variant that is run.
        max_drop: The most that a variant may score under the baseline.
        sheet, encoding, odd_rows: For a file of cases, as in a batch.
    """

    def __init__(
        self,
        agents: Agent | Mapping[str, Agent | Variant],
        cases: Rows,
        checks: Any = (),
        *,
        prompt: str = "{{input}}",
        name: str = "Evaluation",
        repeat: int = 1,
        allow: bool | str | Collection[str] = (),
        tool_results: Any = None,
        judge: Model | str | None = None,
        deps_for: Callable[[Any], Any] | None = None,
        threshold: float | str | None = None,
        max_drop: float | str | None = None,
        sheet: str | None = None,
        encoding: str | None = None,
        odd_rows: Literal["skip", "keep"] | None = None,
    ) -> None:
        given = {agents.name or "agent": agents} if isinstance(agents, Agent) else agents
        if not isinstance(given, Mapping) or not 0 < len(given) <= MAX_VARIANTS:
            raise ConfigError(
                f"An evaluation takes an Agent, or a dict of 1 to {MAX_VARIANTS} by their names."
            )
        if type(repeat) is not int or not 1 <= repeat <= MAX_REPEAT:
            raise ConfigError(f"repeat must be a whole number from 1 to {MAX_REPEAT}.")
        if not isinstance(prompt, str):
            raise ConfigError('prompt must be a template, such as "{{input}}".')
        self.reading: BatchOptions = {"sheet": sheet, "encoding": encoding, "odd_rows": odd_rows}
        """How a file of cases is read."""
        check_options(self.reading)
        self.variants = {str(key): _variant(str(key), value, prompt) for key, value in given.items()}
        self.cases, self.checks, self.name, self.repeat = cases, named_checks(checks), name, repeat
        self.allow = (
            allow if isinstance(allow, bool) else sorted([allow] if isinstance(allow, str) else allow or ())
        )
        self.tool_results = read_tool_results(tool_results)
        self.judge, self.deps_for = judge, deps_for
        self.threshold, self.max_drop = read_share(threshold, "threshold"), read_share(max_drop, "max_drop")


def _variant(name: str, given: Agent | Variant, prompt: str) -> Variant:
    variant = Variant(given) if isinstance(given, Agent) else given
    if not isinstance(variant, Variant) or isinstance(variant.agent, Agent) == (variant.results is not None):
        raise ConfigError(f"{name!r} must be an Agent, Variant(agent, prompt) or Variant(results=path).")
    if variant.agent is None:
        return variant
    return Variant(variant.agent, RowTemplate(variant.prompt or prompt).source)
