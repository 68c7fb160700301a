"""Where a variant's answers come from: a batch of its own, or the results file of an earlier run."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from ferrule.agent import Agent
from ferrule.batch.fingerprint import digest, fingerprint, model_setting, source_of
from ferrule.batch.output import read_results
from ferrule.batch.results import Outcome
from ferrule.documents.tables.columns import fold
from ferrule.errors import ConfigError
from ferrule.evals.cases import REPEAT_COLUMN, Cases
from ferrule.evals.definition import Eval
from ferrule.evals.disk_map import DiskMap
from ferrule.evals.stand_ins import StandIns
from ferrule.stores import MemoryStore, StoreLike
from ferrule.text.values import to_text


class VariantRunner:
    """A variant's agent as an evaluation runs it, here or on a worker."""

    def __init__(self, agent: Agent, definition: Eval, store: StoreLike) -> None:
        self.stand_ins = StandIns(agent, definition.allow, definition.tool_results)
        hooks = agent.settings["hooks"]
        # The agent's own store is not used, since it may be the production one.
        self.agent = agent.replace(hooks=[*hooks, self.stand_ins], store=store or MemoryStore())
        functions = [tool.function for tools in agent.toolsets() for tool in tools.tools]
        written = [
            *functions,
            *hooks,
            *(value for hook in hooks for value in getattr(hook, "__dict__", {}).values()),
        ]
        sources = [source_of(code) for code in [*written, definition.deps_for] if _is_users_code(code, hooks)]
        limits = [
            agent.settings["max_steps"],
            agent.settings["budget"],
            model_setting(agent.model, "max_tokens"),
        ]
        policy = agent.settings["approval"]
        asks = (
            source_of(policy)
            if callable(policy)
            else sorted(map(str, policy))
            if isinstance(policy, set)
            else policy
        )
        self.code = [sources, limits, asks, definition.allow, definition.tool_results]
        """Added to the fingerprint. A batch ignores changes to these, but here they may be what is being tested."""
        self.worker_name = f"eval-{digest(fingerprint(agent, '', self.code), 16)}"
        """It differs for each version of the agent, so a worker with another version gets none of these runs."""


def _is_users_code(code: Any, hooks: Any) -> bool:
    is_code = callable(code) or any(code is hook for hook in hooks)
    return is_code and not str(getattr(code, "__module__", "")).startswith("ferrule.")


def answers_path(folder: str, name: str) -> str:
    plain = re.sub(r"[^\w.+-]+", "-", name.lower()).strip(".-")[:60]
    return os.path.join(folder, "answers", f"{name if plain == name else f'{plain}-{digest(name)}'}.jsonl")


def run_answers(path: str, job: str, cases: Cases) -> Iterator[Outcome | None]:
    """One for each of the cases' rows: its outcome, or None if this version of the job has not answered it."""
    outcomes = read_results(path)
    upcoming = next(outcomes, None)
    for row in range(1, cases.row_count + 1):
        if upcoming is None or upcoming.row > row:
            yield None
        else:
            yield upcoming if upcoming.job == job else None
            upcoming = next(outcomes, None)


class StoredAnswers:
    """An earlier answer belongs to the case that asks the same, whatever its place and its labels are now."""

    def __init__(self, path: str | os.PathLike[str], cases: Cases, outcomes: DiskMap) -> None:
        self._cases, self._outcomes = cases, outcomes
        for outcome in read_results(path):
            outcomes.put(self._key(outcome.input), outcome)
        if not any(self.get(row) for row in cases.rows()):
            raise ConfigError(
                f"{path} has no answer to any of these cases. Name results from the same cases."
            )

    def _key(self, row: Mapping[str, Any]) -> str:
        asked = sorted((fold(column), to_text(value)) for column, value in self._cases.asked(row).items())
        return digest([asked, to_text(row.get(REPEAT_COLUMN))], 32)

    def get(self, row: dict[str, Any]) -> Outcome | None:
        found = self._outcomes.get(self._key(row))
        return found and replace(found, input=row)
