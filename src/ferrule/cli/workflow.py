"""`ferrule workflow`."""

import json
import os
import shlex
import sys
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import click

from ferrule.cli import EXIT_PAUSED, EXIT_USAGE
from ferrule.cli.options import (
    enter_folder,
    import_nodes,
    json_option,
    nodes_option,
    store_hint,
    store_option,
    working_folder,
)
from ferrule.cli.outcome import reported, show_pending
from ferrule.cli.printing import print_json, print_table, remark, show
from ferrule.cli.resume import read_decisions, with_answers
from ferrule.errors import ConfigError
from ferrule.events import Nested, Notice
from ferrule.journal.codec import to_json
from ferrule.journal.graph_records import GraphStarted, NodeFinished
from ferrule.journal.store import latest_start, new_id
from ferrule.run.spec import RunSpec
from ferrule.runtime.paths import default_store
from ferrule.runtime.streams import Stream
from ferrule.sessions import Sessions
from ferrule.terminal import Screen
from ferrule.text.safe import printable
from ferrule.workflow import Problem, Workflow, WorkflowResult, example_files, node_types

_set_option = click.option(
    "--set",
    "settings",
    metavar="NODE.PORT=VALUE",
    multiple=True,
    help="An input for this run: text, or JSON.",
)
_model_option = click.option(
    "-m", "--model", metavar="PROVIDER:ID", help="Use this model in every Agent node."
)
_trust_option = click.option(
    "--trust",
    is_flag=True,
    help="Let the file hand out secrets, run code outside the sandbox, and reach files outside this folder.",
)


@click.group("workflow")
def command() -> None:
    """Run and check workflow files. FILE may also be the name of an example."""


@command.command()
@click.argument("file")
@_set_option
@nodes_option
@_model_option
@_trust_option
@click.option("--session", metavar="ID", help="Keep the run under this name.")
@store_option
@json_option()
def run(
    file: str,
    settings: Sequence[str],
    nodes: Sequence[str],
    model: str | None,
    trust: bool,
    session: str | None,
    store: str | None,
    as_json: bool,
) -> None:
    """Run FILE, and print its Display nodes or, if it has none, its last nodes.

    Exit codes are those of `ferrule run`.
    """
    workflow = _load(file, nodes, store or default_store())
    inputs = _inputs(workflow, settings)
    if problems := workflow.check(inputs):
        raise workflow.error(problems)
    for line in _remarks(workflow.warnings(inputs), workflow.cautions(inputs)):
        remark(line)
    agreed = _agree(workflow.cautions(inputs, grave=True), trust)
    spec = workflow.start_spec(inputs, new_id() if session is None else session, model=model)
    spec.origin = {"file": file, "nodes": list(nodes), "model": model, "cwd": working_folder()}
    spec.origin |= {"agreed": agreed} if agreed else {}
    _show_run(workflow, spec, store, as_json)


@command.command()
@click.argument("session")
@click.option("--approve", metavar="ID", multiple=True, help="Run this pending call or node.")
@click.option("--deny", metavar="ID", multiple=True, help="Skip it.")
@click.option("--answer", metavar="ID=TEXT", multiple=True, help="Answer a node's question.")
@_model_option
@_trust_option
@store_option
@json_option()
def resume(
    session: str,
    approve: tuple[str, ...],
    deny: tuple[str, ...],
    answer: Sequence[str],
    model: str | None,
    trust: bool,
    store: str | None,
    as_json: bool,
) -> None:
    """Go on with a paused, failed or interrupted run, from its file as it is now."""
    decisions = with_answers(read_decisions(approve, deny), answer)
    sessions = Sessions(store or default_store())
    start = latest_start(sessions.records(session))
    origin = (start.origin if isinstance(start, GraphStarted) else None) or {}
    if not isinstance(start, GraphStarted) or "file" not in origin:
        raise ConfigError(
            f"Session {session!r} was not begun by `ferrule workflow run`. Resume it where it began."
        )
    enter_folder(origin)
    workflow = _load(origin["file"], origin.get("nodes", ()), sessions.store)
    new = [
        c
        for c in workflow.cautions(start.input, grave=True)
        if _without_line(c) not in origin.get("agreed", ())
    ]
    for line in _remarks([], new):
        remark(line)
    _agree(new, trust)
    spec = workflow.resume_spec(session, model=model or origin.get("model"))
    spec.decisions = decisions
    _show_run(workflow, spec, store, as_json)


@command.command()
@click.argument("file")
@_set_option
@nodes_option
@json_option("the problems, warnings and cautions as JSON")
def check(file: str, settings: Sequence[str], nodes: Sequence[str], as_json: bool) -> None:
    """List every problem in FILE, and the settings to read before running it. Nothing runs."""
    warnings, cautions = [], []
    try:
        workflow = _load(file, nodes, None)
        inputs = _inputs(workflow, settings)
        warnings, cautions = workflow.warnings(inputs), workflow.cautions(inputs)
        if problems := workflow.check(inputs):
            raise workflow.error(problems)
    except ConfigError as error:
        if not as_json:
            raise
        problems = getattr(error, "problems", None) or [Problem("", "", str(error))]
    if as_json:
        found = {"problems": problems, "warnings": warnings, "cautions": cautions}
        print_json({kind: list(map(asdict, listed)) for kind, listed in found.items()})
        sys.exit(EXIT_USAGE if problems else 0)
    show(f"{file} can run, but see below." if warnings else f"{file} has no problems.")
    for line in _remarks(warnings, cautions):
        show(line)


@command.command("nodes")
@nodes_option
@json_option("every port's details as JSON")
def list_nodes(nodes: Sequence[str], as_json: bool) -> None:
    """List the types of node."""
    import_nodes(nodes)
    kinds = sorted(node_types().values(), key=lambda kind: kind.category)
    if as_json:
        print_json([kind.describe() for kind in kinds])
        return
    for kind in kinds:
        ports = f"{', '.join(kind.inputs)} -> {', '.join(kind.outputs)}"
        show(f"{kind.name} ({kind.category}): {kind.description}\n    {ports}")


@command.command()
@click.option("--copy-to", metavar="FOLDER", help="Write them there, to change as you like.")
def examples(copy_to: str | None) -> None:
    """List the example workflows."""
    if copy_to is None:
        print_table([(name, Workflow.load(path).description) for name, path in example_files().items()])
        return
    for path in example_files().values():
        target = Path(copy_to, path.name)
        if target.exists():
            show(f"Kept {target}, which is there already.")
        else:
            Workflow.load(path).save(target)
            show(f"Wrote {target}")


def _load(file: str, modules: Sequence[str], store: Any) -> Workflow:
    import_nodes(modules)
    return Workflow.load(file if os.path.isfile(file) else example_files().get(file, file), store=store)


def _remarks(warnings: Sequence[Problem], cautions: Sequence[Problem]) -> list[str]:
    return [*(f"Warning: {warning}" for warning in warnings), *(f"Note: {caution}" for caution in cautions)]


def _without_line(caution: Problem) -> str:
    return str(replace(caution, line=None))


def _agree(cautions: Sequence[Problem], trust: bool) -> list[str]:
    """The file may be a stranger's, so a person or `--trust` must agree to its cautions. Returns what was agreed to."""
    if cautions and not trust:
        places = ", ".join(printable(f"{caution.node}.{caution.port}") for caution in cautions)
        question = f"Allow what the notes say of {places}?"
        if not (Screen(sys.stderr, answers=False).can_ask and click.confirm(question, err=True)):
            raise ConfigError(
                f"Nothing ran. Read the notes on {places}, and add --trust if you agree to them."
            )
    return [*map(_without_line, cautions)]


def _split(flag: str, form: str, text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise ConfigError(f"{flag} takes {form}, and one has no = in it.")
    return key.strip(), value


def _inputs(workflow: Workflow, settings: Sequence[str]) -> dict[str, Any]:
    """A port for text gets the value as it is. For any other port, a value that is valid JSON is parsed."""
    inputs = dict(_split("--set", "NODE.PORT=VALUE", setting) for setting in settings)
    kinds = node_types()
    for key, text in inputs.items():
        id, _, name = key.rpartition(".")
        kind = kinds.get(workflow.nodes[id].type) if id in workflow.nodes else None
        port = kind.input(name) if kind else None
        try:
            value = json.loads(text)
        except (ValueError, RecursionError):
            continue
        takes_text = port is None or port.type in ("text", "context", "ruleset")
        if takes_text and not (port and port.many and isinstance(value, list | dict)):
            continue
        # 1.10 and NaN are more likely a version and a word than numbers.
        if not (port and port.type == "any" and isinstance(value, float) and repr(value) != text):
            inputs[key] = value
    return inputs


def _show_run(workflow: Workflow, spec: RunSpec, store: str | None, as_json: bool) -> None:
    """The outputs go to stdout and all else to stderr."""
    screen = Screen(sys.stderr, answers=False)
    again = shlex.join(["ferrule", "workflow", "resume", spec.session or "", *store_hint(store)])
    last_notice = None
    with reported(screen, again, as_json=as_json):
        while True:
            with Stream(partial(workflow.advance, spec)) as stream:
                for event in stream:
                    inner = event.event if isinstance(event, Nested) else None
                    if not isinstance(inner, Notice) or inner != last_notice:  # Each node names its model.
                        screen.show(event)
                    last_notice = inner if isinstance(inner, Notice) else last_notice
                    if isinstance(event, NodeFinished) and sys.stderr.isatty():
                        screen.note(f"✓ {event.task} ({event.seconds:.1f} s)", "dim")
            result = stream.result
            questions = [question for question in result.pending if question.reason != "input"]
            decisions = screen.decide(questions) if screen.can_ask else {}
            if not decisions:
                break
            spec.input, spec.decisions = None, decisions
    if as_json:
        print_json(result.to_dict())
    elif result.status == "completed":
        _print_outputs(workflow, result)
    show_pending(screen, result.pending, again)
    sys.exit(EXIT_PAUSED if result.pending else 0)


def _print_outputs(workflow: Workflow, result: WorkflowResult) -> None:
    feeding = {source.rpartition(".")[0] for source, _ in workflow.edges}
    ids = [id for id, node in workflow.nodes.items() if node.type == "Display"]
    ids = ids or [id for id in workflow.nodes if id not in feeding]
    shown = [(id, port, value) for id in ids for port, value in result.get(id, {}).items() if port != "agent"]
    for id, port, value in shown:
        text = value if isinstance(value, str) else json.dumps(to_json(value), ensure_ascii=False, indent=2)
        text = printable(text if len(shown) == 1 else f"{id}.{port}:\n{text}\n")
        click.echo(text if sys.stdout.isatty() else text.encode())  # A pipe gets UTF-8 in any locale.
