"""`ferrule sessions`."""

import math
import sys
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

import click
import msgspec

from ferrule.cli import EXIT_FAILED
from ferrule.cli.options import json_option, store_option
from ferrule.cli.printing import print_json, print_table, remark, show
from ferrule.errors import ConfigError, SessionBusy, SessionNotFound
from ferrule.journal import graph_records as g
from ferrule.journal import records as r
from ferrule.journal.labels import read_label
from ferrule.journal.store import Store, live_records
from ferrule.runtime.blocking import run_blocking
from ferrule.runtime.paths import default_store
from ferrule.sessions import Sessions, copy_session
from ferrule.stores import open_store
from ferrule.terminal import Screen
from ferrule.terminal.calls import Line, describe_call, rewind_lines
from ferrule.text.safe import one_line, printable
from ferrule.text.values import to_text


def _open(store: str | None) -> Sessions:
    return Sessions(store or default_store())


def _is_attended() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def _when(moment: float) -> str:
    return datetime.fromtimestamp(moment).strftime("%Y-%m-%d %H:%M")


@click.group("sessions")
def command() -> None:
    """List, show, export, copy, fork, rewind, delete and prune sessions."""


@command.command("list")
@click.option(
    "-n", "--limit", type=click.IntRange(1), default=50, show_default=True, help="How many to list."
)
@json_option("a JSON list")
@store_option
def list_sessions(limit: int, as_json: bool, store: str | None) -> None:
    """List sessions, the latest first."""
    sessions = _open(store)
    found = [
        msgspec.structs.replace(
            info, title=run_blocking(read_label(sessions.store, info.id)).title or info.title
        )
        for info in sessions.list(limit + 1)
    ]
    if as_json:
        print_json(msgspec.to_builtins(found[:limit]))
    elif not found:
        remark("There are no sessions yet. `ferrule run` starts one.")
    else:
        rows = [("SESSION", "UPDATED", "STATUS", "TITLE")]
        rows += [
            (info.id, _when(info.updated), info.status, one_line(info.title, 60)) for info in found[:limit]
        ]
        print_table(rows)
    if len(found) > limit:
        remark("There are more. Raise --limit to see them.")


@command.command("show")
@click.argument("session")
@click.option("--full", is_flag=True, help="Do not shorten long texts.")
@store_option
def show_records(session: str, full: bool, store: str | None) -> None:
    """Print a session's records, with the numbers that fork and rewind take."""
    records = _open(store).records(session)
    live = dict(live_records(records))
    lines: list[Line] = []
    for position, record in enumerate(records):
        undone = position not in live and not isinstance(record, r.Rewound)
        for index, (label, text, style) in enumerate(_describe(record, 10**9 if full else 60)):
            text = printable(text if full else one_line(text, 160)).replace("\n", "\n" + " " * 16)
            number = "" if index else position + 1
            line = f"{number:>4}  {label:<9} {text}"
            lines.append((f"{line}  (rewound)", "dim") if undone else (line, style))
    Screen().lines(lines)


def _describe(record: r.AnyRecord, width: int) -> Iterator[tuple[str, str, str]]:
    match record:
        case r.RunStarted():
            yield from ((message.role, message.content, "bold") for message in record.messages)
            if record.user or not record.messages:
                yield "run", f"{record.run}{_by(record.user, 'for')}", "dim"
        case r.Steered():
            yield "user", record.message.content, "bold"
        case r.Resumed():
            yield "resumed", _when(record.at), "dim"
        case r.ModelUsed(usage=usage):
            yield "used", f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out", "dim"
        case r.CallKept():
            yield "kept", f"{record.call_id}: {to_text(record.value)}", "dim"
        case r.StateChanged():
            removed = [f"{key} removed" for key in record.removed]
            yield "state", ", ".join(filter(None, [_values(record.values), *removed])), "dim"
        case r.HandoffRefused():
            yield "refused", f"the hand-off, so {record.agent} goes on", "yellow"
        case r.Configured():
            tools = ", ".join(tool["name"] for tool in record.tools) or "no tools"
            yield "model", f"{record.model} with {tools}", "dim"
        case r.Instructed():
            yield "told", " ".join(record.texts), "dim"
        case r.ToolsFound():
            yield "found", ", ".join(record.tools), "dim"
        case r.ModelReplied(message=reply):
            if reply.content or not reply.tool_calls:
                yield "assistant", reply.content, ""
            yield from (
                ("calls", describe_call(c["name"], c["args"], width), "cyan") for c in reply.tool_calls
            )
        case r.CallStarted():
            yield "started", f"{record.name} ({record.call_id})", "dim"
        case r.CallFinished(message=result):
            yield "result", f"{result.name}: {result.content}", "red" if result.is_error else ""
        case r.ApprovalAsked() | g.NodePaused():
            yield from (("asks", _question(pending), "yellow") for pending in record.pending)
        case r.Decided() if record.answer is not msgspec.UNSET and record.approved:
            yield "answered", f"{record.pending_id}{_by(record.by)}: {to_text(record.answer)}", "yellow"
        case r.Decided():
            changes = f" with {record.args}" if record.args else ""
            verdict = "approved" if record.approved else "denied"
            yield verdict, f"{record.pending_id}{_by(record.by)}{changes} {record.reason}", "yellow"
        case r.FileChanged():
            yield "file", record.path, "dim"
        case r.Checkpointed():
            yield (
                ("changed", ", ".join(record.changed), "dim")
                if record.changed
                else ("saved", record.root, "dim")
            )
        case r.ReplyRejected():
            yield "rejected", record.feedback, "yellow"
        case r.Compacted():
            yield "compacted", record.summary or "old tool output was set aside", "dim"
        case r.RunEnded():
            yield record.status, f"{_when(record.at)} {record.detail}", "dim"
            if record.content is not None:
                yield "delivered" if record.status == "completed" else "partial", record.content, ""
        case r.Rewound():
            yield "rewound", f"to record {record.to}", "yellow"
        case _:
            yield _describe_graph(record)


def _describe_graph(record: g.GraphRecord) -> tuple[str, str, str]:
    match record:
        case g.GraphStarted():
            return (
                record.kind,
                f"{record.name}{_by(record.user, 'for')} {_values(record.input)}".strip(),
                "bold",
            )
        case g.Routed():
            return "next", ", ".join(planned.task for planned in record.tasks) or "the end", "dim"
        case g.StateUpdated():
            return "updated", _values(record.update) + _by(record.as_node, "as"), "yellow"
        case g.NodeStarted():
            return "started", record.task, "dim"
        case g.NodeFinished():
            return "skipped" if record.denied else "result", f"{record.task}: {_values(record.update)}", ""
        case g.NodeFailed():
            return "error", f"{record.task}: {record.error}", "red"
        case g.NodeKept():
            return "kept", f"{record.task}: {to_text(record.value)}", "dim"
        case g.NodeDecided() if record.denial is not None:
            return "denied", f"{record.pending_id}{_by(record.by)} {record.denial}", "yellow"
        case g.NodeDecided():
            return "answered", f"{record.pending_id}{_by(record.by)}: {to_text(record.answer)}", "yellow"
    return record.type, "", ""


def _question(pending: r.Pending) -> str:
    asked = pending.preview if pending.reason == "input" else ""
    return f"{pending.name} ({pending.id}): {asked or pending.reason}"


def _by(name: str | None, word: str = "by") -> str:
    return f" {word} {name}" if name else ""


def _values(values: dict[str, Any]) -> str:
    return ", ".join(f"{key}={msgspec.json.encode(value).decode()}" for key, value in values.items())


@command.command()
@click.argument("session")
@click.option("-o", "--out", metavar="FILE", help="Write to this new file instead of standard output.")
@store_option
def export(session: str, out: str | None, store: str | None) -> None:
    """Write a session as JSON Lines, which ferrule.testing.replay reads."""
    text = _open(store).export(session)
    if out is None:
        click.echo(printable(text).encode(), nl=False)  # What it escapes is still the same JSON.
        return
    try:
        with open(out, "xb") as file:
            file.write(text.encode())
    except OSError as error:
        raise ConfigError(f"Cannot write {out}: {error.strerror}. Choose another path.") from error


@command.command()
@click.argument("names", metavar="[SESSION]...", nargs=-1)
@click.option("--to", metavar="PATH|URL", required=True, help="The store that gets the copies.")
@store_option
def copy(names: tuple[str, ...], to: str, store: str | None) -> None:
    """Copy sessions, by default all, to another store. Running it again copies only what is missing."""
    source, target = _open(store), open_store(to)
    names = names or tuple(info.id for info in source.list())
    if not names:
        raise SessionNotFound(f"There are no sessions in {source.store!r}. Check --store.")
    copied = failed = 0
    for name in names:
        try:
            copied += run_blocking(_copy(source, target, name))
        except (SessionBusy, SessionNotFound, ConfigError) as error:
            failed += 1
            remark(str(error))
    click.echo(f"Copied: {copied}. Already there: {len(names) - copied - failed}. Not copied: {failed}.")
    sys.exit(EXIT_FAILED if failed else 0)


async def _copy(source: Sessions, target: Store, name: str) -> bool:
    # A run that is going on would be copied in part.
    claim = None if getattr(source.store, "is_read_only", False) else await source.store.claim(name)
    try:
        here, there = await source.arecords(name), await target.read(name)
        if not there:
            await copy_session(source.store, name, target, name)
        elif there[: len(here)] != here:
            raise ConfigError(f"Session {name!r} differs in the two stores. Delete the copy to replace it.")
        return not there
    finally:
        if claim is not None:
            await claim.release()


@command.command()
@click.argument("session")
@click.option("--at", type=int, metavar="N", help="Keep records 1 to N. [default: all]")
@click.option("--name", metavar="ID", help="The new session's name.")
@store_option
def fork(session: str, at: int | None, name: str | None, store: str | None) -> None:
    """Copy a session, and print the copy's name."""
    click.echo(_open(store).fork(session, at, name))


@command.command()
@click.argument("session")
@click.option(
    "--to", type=int, metavar="N", help="Keep records 1 to N. [default: all before the latest prompt]"
)
@click.option("--keep-files", is_flag=True, help="Leave files as they are.")
@click.option("--keep-changed", is_flag=True, help="Restore all but the files that you have changed since.")
@store_option
def rewind(session: str, to: int | None, keep_files: bool, keep_changed: bool, store: str | None) -> None:
    """Take back a session's latest steps, and the file changes that they made."""
    from ferrule.toolkits.files.undo import FilesChanged

    try:
        Screen().lines(
            rewind_lines(_open(store).rewind(session, to, files=not keep_files, keep_changed=keep_changed))
        )
    except FilesChanged as error:
        raise FilesChanged(error.paths, "add --keep-changed to restore the others, or --keep-files") from None


@command.command()
@click.argument("names", metavar="SESSION...", nargs=-1, required=True)
@click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
@store_option
def delete(names: tuple[str, ...], yes: bool, store: str | None) -> None:
    """Remove sessions for good."""
    if not yes and _is_attended():
        click.confirm(f"Delete {', '.join(names)} for good?", abort=True, err=True)
    sessions = _open(store)
    for name in names:
        sessions.delete(name)
        show(f"Deleted {name}.")


@command.command()
@click.option(
    "--days",
    type=click.FloatRange(0, 36_500),
    required=True,
    help="How long a session must have lain unused.",
)
@click.option("--waiting", is_flag=True, help="Also delete those that are paused or unfinished.")
@click.option("-n", "--dry-run", is_flag=True, help="Only list them.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
@store_option
def prune(days: float, waiting: bool, dry_run: bool, yes: bool, store: str | None) -> None:
    """Remove old sessions for good."""
    if math.isnan(days):
        raise click.BadParameter("It must be a number.", param_hint="--days")
    sessions, age = _open(store), timedelta(days)
    if dry_run:
        for name in sessions.prune(age, waiting=waiting, dry_run=True):
            show(name)
        return
    if not yes and _is_attended() and (count := len(sessions.prune(age, waiting=waiting, dry_run=True))):
        click.confirm(f"Sessions to delete for good: {count:,}. Go on?", abort=True, err=True)
    show(f"Sessions deleted: {len(sessions.prune(age, waiting=waiting)):,}.")
