"""What a job says while it runs, and when it ends."""

import sys
import time
from collections.abc import Callable
from datetime import timedelta
from itertools import islice

from rich.console import Console
from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as Bar

from ferrule.batch import Progress, read_results
from ferrule.batch.scoring.wording import dollars
from ferrule.cli.printing import counted, remark
from ferrule.text.safe import one_line

_SECONDS_BETWEEN_LINES = 10


class Display:
    """A bar on a terminal, and elsewhere a line now and then."""

    def __init__(self, *, says_start: bool = True) -> None:
        self._says_start = says_start
        self.latest: Progress | None = None
        self._shown, self._most = time.monotonic(), 0
        columns = BarColumn(20), TextColumn("{task.description}", markup=False)
        self._bar = Bar(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4)
        self._task = self._bar.add_task("")

    def update(self, now: Progress) -> None:
        first, self.latest = self.latest is None, now
        done, speed = now.total - now.remaining, now.finished / max(now.seconds, 1e-9)
        if first and done and self._says_start:
            remark(f"Going on: {done:,} of {counted(now.total, 'row')} done before, {now.planned:,} to run.")
        goal = done + now.planned - now.finished
        parts = [f"{done:,}/{goal:,}", *([f"{now.failed:,} failed"] if now.failed else [])]
        if speed:
            parts += [
                f"{speed:.1f} rows/s" if speed >= 1 else f"{speed * 60:.1f} rows/min",
                counted(now.tokens, "token") if now.cost is None else dollars(now.cost),
                f"{timedelta(seconds=round((goal - done) / speed))} left",
            ]
        self._most = max(self._most, now.concurrency)
        if now.concurrency < self._most:
            parts.append(f"slowed to {now.concurrency} at once")
        if self._bar.console.is_interactive and sys.stderr.isatty():
            self._bar.update(self._task, description="  ".join(parts), completed=done, total=goal)
            self._bar.start()
        elif time.monotonic() - self._shown >= _SECONDS_BETWEEN_LINES:
            self._shown = time.monotonic()
            remark(", ".join(parts))

    def close(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()


def summarise(end: Progress, out: str, resume: Callable[[str | None], str]) -> None:
    """`resume` gives the command that goes on with a row's session."""
    counts = {"failed": end.failed, "paused": end.paused, "not run": end.remaining}
    others = "".join(f", {count:,} {name}" for name, count in counts.items() if count)
    price = dollars(end.cost)
    remark(
        f"{out}: {end.completed:,} of {counted(end.total, 'row')} completed{others}. {end.tokens:,} tokens, {price}."
    )
    if end.outdated:
        remark(
            f"{counted(end.outdated, 'row')} beyond --limit still have their answers from before the change."
        )
    if end.remaining and end.completed:
        cost = "" if end.estimated_cost is None else f" and {dollars(end.estimated_cost)}"
        left = timedelta(seconds=round(end.seconds / (end.finished or 1) * end.remaining))
        time_left = f" The rest would take about {left}." if end.finished else ""
        remark(f"Estimate for all the rows: {end.estimated_tokens:,} tokens{cost}.{time_left}")
    for status, count in (("failed", end.failed), ("paused", end.paused)):
        for outcome in islice((o for o in read_results(out) if o.status == status), min(count, 3)):
            remark(f"Row {outcome.row}: {one_line(outcome.error or '', 300)}")
            if status == "paused":
                remark(f"  To decide: {resume(outcome.session)}")
    if end.failed:
        remark("To run the failed rows again, add --retry-failed.")
    if end.remaining or end.paused:
        trial = end.remaining and end.finished == end.planned
        remark(f"To go on, run the same command {'without --limit' if trial else 'again'}.")
