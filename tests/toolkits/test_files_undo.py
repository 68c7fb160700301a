"""What the file tools record, and putting files back from those records."""

import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ferrule.errors import FerruleError
from ferrule.journal.records import decode_record, encode_record
from ferrule.runtime.blocking import run_blocking
from ferrule.toolkits import FileTools
from ferrule.toolkits.files.undo import undo_changes
from ferrule.tools import RunContext


class Run:
    """Stands in for a run. `after_record` can interfere between the record and the write."""

    def __init__(self, folder):
        self.files, self.changes, self.calls = FileTools(folder), [], 0
        self.after_record = lambda: None

    async def record(self, record):
        self.changes.append(decode_record(encode_record(record)))
        self.after_record()

    def call(self, name, path, **args):
        self.calls += 1
        tool = self.files[name]
        context = RunContext(call_id=f"call_{self.calls}", from_model=True, run=self)
        return run_blocking(tool.run(tool.validate({"path": str(path), **args}), context))


def crash():
    raise RuntimeError("crashed")


def snapshot(folder):
    return {
        str(path): (os.readlink(path) if path.is_symlink() else path.read_bytes(), path.lstat().st_mode)
        for path in folder.rglob("*")
        if not path.is_dir()
    }


TEXT = st.text("ab\n한", max_size=8)
STEP = st.tuples(
    st.one_of(
        st.tuples(st.just("write_file"), st.fixed_dictionaries({"content": TEXT})),
        st.tuples(st.just("delete_file"), st.just({})),
        st.tuples(
            st.just("edit_file"),
            st.fixed_dictionaries(
                {"old_str": st.sampled_from("ab\n"), "new_str": TEXT, "replace_all": st.just(True)}
            ),
        ),
    ),
    st.sampled_from(["wide", "script", "link", "d/new"]),
    st.sampled_from([False, False, False, True]),
)


@given(st.lists(STEP, max_size=10), st.integers(0, 10))
def test_undo_restores_any_earlier_point(steps, point):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        (folder / "wide").write_bytes(f"a\r\n{'.' * 5000}b a{'.' * 5000}a".encode("utf-16"))
        (folder / "script").write_bytes(b"ab\n")
        (folder / "script").chmod(0o750)
        (folder / "link").symlink_to("script")
        run, points = Run(folder), [(0, snapshot(folder))]
        for (tool, args), path, crashes in steps:
            run.after_record = crash if crashes else lambda: None
            run.call(tool, folder / path, **args)
            points.append((len(run.changes), snapshot(folder)))
        (count, expected), (_, final) = points[min(point, len(steps))], points[-1]
        restored = undo_changes(run.changes[count:]).restored
        assert snapshot(folder) == expected
        assert restored == sorted(path for path in final | expected if final.get(path) != expected.get(path))
        assert undo_changes(run.changes[count:]).restored == []
        assert snapshot(folder) == expected


def test_a_file_changed_since_stops_the_whole_undo(tmp_path):
    run = Run(tmp_path)
    for name in ("kept", "edited", "removed"):
        (tmp_path / name).write_text("old")
        run.call("write_file", tmp_path / name, content="new")
    (tmp_path / "edited").write_text("the user's")
    (tmp_path / "removed").unlink()
    before = snapshot(tmp_path)
    with pytest.raises(FerruleError, match=r"edited, .*removed"):
        undo_changes(run.changes)
    assert snapshot(tmp_path) == before


def test_a_change_by_someone_else_between_two_edits_is_not_lost(tmp_path):
    run, path = Run(tmp_path), tmp_path / "f"
    path.write_text("a")
    run.call("edit_file", path, old_str="a", new_str="b")
    path.write_text("b and the user's")
    run.call("edit_file", path, old_str="b", new_str="c")
    with pytest.raises(FerruleError, match="changed since"):
        undo_changes(run.changes)
    assert undo_changes(run.changes[1:]).restored == [str(path)]
    assert path.read_text() == "b and the user's"


def test_an_interrupted_undo_can_be_finished(tmp_path):
    run = Run(tmp_path)
    for name in "ab":
        (tmp_path / name).write_text("0")
        for content in "12":
            run.call("write_file", tmp_path / name, content=content)
    undo_changes(run.changes[:2])
    assert undo_changes(run.changes).restored == [str(tmp_path / "b")]
    assert [(tmp_path / name).read_text() for name in "ab"] == ["0", "0"]


def test_edits_through_two_hard_links(tmp_path):
    run = Run(tmp_path)
    (tmp_path / "a").write_text("0")
    os.link(tmp_path / "a", tmp_path / "b")
    run.call("edit_file", tmp_path / "a", old_str="0", new_str="1")
    run.call("edit_file", tmp_path / "b", old_str="1", new_str="2")
    undo_changes(run.changes)
    assert (tmp_path / "b").read_text() == "0"


def test_a_file_that_became_a_folder_comes_back(tmp_path):
    run, path = Run(tmp_path), tmp_path / "notes"
    path.write_text("old")
    run.call("delete_file", path)
    run.call("write_file", path / "2024" / "one.txt", content="new")
    (path / "mine").touch()
    with pytest.raises(FerruleError, match="notes"):
        undo_changes(run.changes)
    (path / "mine").unlink()
    undo_changes(run.changes)
    assert path.read_text() == "old"
    assert undo_changes(run.changes).restored == []


def test_undo_does_not_follow_a_link_put_in_a_folders_place(tmp_path):
    run = Run(tmp_path)
    for name in ("d", "elsewhere"):
        (tmp_path / name).mkdir()
    (tmp_path / "d/f").write_text("x")
    run.call("delete_file", tmp_path / "d/f")
    (tmp_path / "d").rmdir()
    (tmp_path / "d").symlink_to("elsewhere")
    with pytest.raises(FerruleError, match="link"):
        undo_changes(run.changes)
    assert not os.listdir(tmp_path / "elsewhere")


def test_records_hold_only_what_changed(tmp_path):
    run, path, middle = Run(tmp_path), tmp_path / "f", "." * 100_000
    path.write_text(f"old{middle}one{middle}old")
    run.call("edit_file", path, old_str="old", new_str="newer", replace_all=True)
    run.call("write_file", path, content=f"newer{middle}two{middle}newer")
    assert [change.old for change in run.changes] == [b"old", b"old", b"one"]


def test_a_change_too_large_to_undo_is_refused(tmp_path):
    run, path = Run(tmp_path), tmp_path / "f"
    path.write_bytes(b"x" * (11 << 20))
    assert "10 MB" in run.call("delete_file", path).error
    assert path.exists() and not run.changes


def test_a_change_that_lands_during_the_record_is_not_overwritten(tmp_path):
    run, path = Run(tmp_path), tmp_path / "f"
    path.write_text("a")
    run.after_record = lambda: path.write_text("the user's")
    assert "just now" in run.call("write_file", path, content="b").error
    assert path.read_text() == "the user's"
