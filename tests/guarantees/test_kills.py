"""A process is killed before and after each write, and inside each tool. Another goes on, in every way there is."""

import asyncio
import functools
import shutil
import subprocess
import sys
from collections import Counter

import pytest

from ferrule import Sessions
from tests.guarantees.killed import KILLED, build
from tests.guarantees.ways import run_by
from tests.support.temporal import ROOT


@pytest.fixture(scope="session")
def killed(tmp_path_factory):
    @functools.cache
    def folder_of(shape):
        folder = tmp_path_factory.mktemp(shape.__name__)
        subprocess.run(
            [sys.executable, "-m", "tests.guarantees.killed", folder, shape.__name__], cwd=ROOT, check=True
        )
        return folder

    return folder_of


@pytest.mark.parametrize("way", ["async", "streamed blocking", "served", "worker"])
@pytest.mark.parametrize(
    "shape", [pytest.param(s, marks=pytest.mark.xdist_group(s.__name__)) for s in KILLED.values()]
)
async def test_no_result_is_lost_and_no_effect_repeated(shape, way, killed, store, tmp_path, request):
    shutil.copytree(killed(shape), tmp_path, dirs_exist_ok=True)
    sessions = [info.id for info in await store.sessions()]
    assert len(sessions) >= 12

    async def finish(session):
        """Returns the calls that a person chose not to run again."""
        outcome, skipped = await runs.resume(session=session), set()
        while outcome.status == "paused":
            ((name, reason),) = outcome.asks
            is_skipped = reason == "unknown_outcome" and name != "work"
            skipped |= {name} if is_skipped else set()
            outcome = await runs.resume(outcome.answer(not is_skipped), session)
        assert outcome.status == "completed", outcome.text
        assert ("outcome is unknown" if "pay" in skipped else "did pay") in outcome.text
        return skipped

    async with run_by(way, build(shape, tmp_path, store), request) as runs:
        skipped = await asyncio.gather(*map(finish, sessions))
    effects = Counter((tmp_path / "ledger").read_text().splitlines())
    assert set(effects.values()) == {1}
    for session, unknown in zip(sessions, skipped, strict=True):
        ran = [label for label in ("ship", "pay") if label not in unknown]
        assert all(effects[f"{session} {label}"] for label in ran)
        assert (await Sessions(store).astate(session))["done"] == ran
    assert set().union(*skipped) == {"ship", "pay"}
