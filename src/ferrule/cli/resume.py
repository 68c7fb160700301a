"""`ferrule resume`."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import click

from ferrule.cli.options import AgentFlags, agent_options, json_option, store_option
from ferrule.cli.outcome import is_attended, show_run
from ferrule.cli.printing import remark
from ferrule.errors import ConfigError
from ferrule.journal.records import Pending, RunStarted
from ferrule.journal.store import latest_start
from ferrule.run.decisions import Approve, Decision, Deny
from ferrule.run.spec import Decisions
from ferrule.sessions import Sessions
from ferrule.terminal.inputs import read_input
from ferrule.text.safe import storable


@click.command("resume")
@click.argument("session", required=False)
@click.option("--approve", metavar="ID", multiple=True, help="Run this pending call.")
@click.option("--args", "changed", metavar="JSON", help="With one --approve: arguments to change.")
@click.option("--deny", metavar="ID", multiple=True, help="Skip this pending call.")
@click.option("--reason", metavar="TEXT", default="", help="With --deny: what the model is told.")
@click.option("--answer", metavar="ID=TEXT", multiple=True, help="Answer this pending question.")
@agent_options
@store_option
@json_option()
def command(
    session: str | None,
    approve: tuple[str, ...],
    changed: str | None,
    deny: tuple[str, ...],
    reason: str,
    answer: tuple[str, ...],
    store: str | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Go on with SESSION, by default the latest that did not complete.

    The agent is built as the run began, in the folder where it began. Flags given here override that.
    """
    decisions = with_answers(read_decisions(approve, deny, changed, reason), answer)
    given = AgentFlags(**flags)
    sessions = Sessions(given.find_store(store))
    session = session or _latest_open(sessions)
    start = latest_start(sessions.records(session))
    if not isinstance(start, RunStarted):
        raise ConfigError(
            f"Session {session!r} has no agent's run. For a workflow's, use: ferrule workflow resume"
        )
    origin = start.origin or {}
    if "flags" not in origin and not (given.agent or given.model):
        raise ConfigError(
            f"Session {session!r} was begun in code. Name its agent with --agent FILE or module:name."
        )
    agent = given.as_before(origin).build(sessions.store, attended=origin.get("attended", is_attended()))
    spec = agent.resume_spec(session)
    spec.decisions = decisions
    show_run(agent, spec, as_json=as_json, store=store)


def with_answers(
    decisions: dict[str, Decision], given: Sequence[str]
) -> Callable[[list[Pending]], Decisions]:
    """`given` is each `--answer`, which is read once its question is known."""
    answers: dict[str, str] = {}
    for id, equals, text in (one.partition("=") for one in given):
        id = id.strip()
        if not equals:
            raise ConfigError(f"--answer takes ID=TEXT, such as call_1=Oslo, not {id!r}.")
        if id in answers or id in decisions:
            raise ConfigError(f"{id!r} is settled twice. Give one --answer, --approve or --deny for it.")
        answers[id] = storable(text)
    return lambda pending: decisions | _fit_answers(answers, pending)


def _fit_answers(answers: dict[str, str], pending: list[Pending]) -> dict[str, str]:
    asked = [question for question in pending if question.id in answers]
    for question in asked:
        if question.reason != "input":
            raise ConfigError(f"{question.id!r} waits for a decision, not for text. Use --approve or --deny.")
    return answers | {question.id: read_input(question, answers[question.id]) for question in asked}


def read_decisions(
    approve: tuple[str, ...], deny: tuple[str, ...], changed: str | None = None, reason: str = ""
) -> dict[str, Decision]:
    for both in set(approve) & set(deny):
        raise ConfigError(f"{both!r} is both approved and denied. Choose one.")
    try:
        args = None if changed is None else json.loads(changed)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"--args is not valid JSON: {error}.") from error
    if changed is not None and (len(approve) != 1 or not isinstance(args, dict)):
        raise ConfigError(
            '--args takes a JSON object, such as {"amount": 5}, and goes with exactly one --approve.'
        )
    return {**dict.fromkeys(approve, Approve(args)), **dict.fromkeys(deny, Deny(reason))}


def _latest_open(sessions: Sessions) -> str:
    for info in sessions.list():
        if info.status not in ("completed", "rewound"):
            remark(f"Resuming {info.id}.")
            return info.id
    raise ConfigError("No session is waiting to be resumed. See: ferrule sessions list")
