import stat

import pytest
from hypothesis import given
from hypothesis import strategies as st

from logkeel.base.staged_files import inside, staged_directory, staged_file
from logkeel.errors import BackupDamaged, LogkeelError, Refused
from tests.support.builders.backups import StoredTopic, files_in


@pytest.mark.parametrize("name", ["", ".", "..", "../x", "a/../../x", "/x", "a//b", "a/", "..\\x", "a\0b"])
def test_a_name_that_leads_elsewhere_is_refused(tmp_path, name):
    with pytest.raises(BackupDamaged, match="outside the target"):
        inside(tmp_path / "target", name)
    assert not list(tmp_path.iterdir())


@given(name=st.text("./a~ ", max_size=8))
def test_any_name_that_is_accepted_lies_inside(tmp_path_factory, name):
    target = tmp_path_factory.getbasetemp().resolve() / "staging-names"
    try:
        path = inside(target, name)
    except BackupDamaged:
        return
    assert target in path.resolve().parents


def test_a_side_files_name_cannot_lead_an_export_out_of_its_target(tmp_path):
    topic = StoredTopic(tmp_path / "store")
    topic.capture(10, [(b"k", b"v")])
    topic.context("node-1", {"../../../../escaped": b"x"})
    before = files_in(tmp_path)
    result = topic("export", "state", "--side-files", "--to", tmp_path / "out", status=1)
    assert "outside the target" in result.err
    assert files_in(tmp_path) == before


def test_a_topics_name_cannot_lead_an_export_out_of_its_target(tmp_path):
    topic = StoredTopic(tmp_path / "store", "../../escaped")
    topic.capture(10, [(b"k", b"v")])
    before = files_in(tmp_path)
    assert "outside the target" in topic("export", topic.log, "--to", tmp_path / "out", status=1).err
    assert files_in(tmp_path) == before


def test_a_result_appears_only_when_it_is_whole(tmp_path):
    with staged_directory(tmp_path / "new" / "out") as stage:
        inside(stage, "a/b").write_bytes(b"1")
        assert not (tmp_path / "new" / "out" / "a").exists()
    assert files_in(tmp_path) == {"new/out/a/b": b"1"}


def test_a_failure_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), staged_directory(tmp_path / "out") as stage:
        (stage / "half").touch()
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


def test_a_fresh_volume_and_an_interrupted_stage_count_as_empty(tmp_path):
    for name in ("lost+found", ".logkeel-old"):
        (tmp_path / name).mkdir()
    with staged_directory(tmp_path) as stage:
        (stage / "a").touch()
    assert (tmp_path / "a").exists()


def test_nothing_is_overwritten(tmp_path):
    (tmp_path / "mine").write_bytes(b"mine")
    (tmp_path / "link").symlink_to(tmp_path / "nowhere")
    for opening in (
        staged_directory(tmp_path),
        staged_directory(tmp_path / "mine"),
        staged_file(tmp_path / "mine"),
        staged_file(tmp_path / "link"),
    ):
        with pytest.raises(Refused), opening:
            pass
    assert files_in(tmp_path) == {"mine": b"mine"}


def test_a_file_that_appears_meanwhile_is_kept(tmp_path):
    with pytest.raises(Refused), staged_file(tmp_path / "out") as file:
        file.write(b"ours")
        (tmp_path / "out").write_bytes(b"theirs")
    assert files_in(tmp_path) == {"out": b"theirs"}


def test_only_its_owner_can_read_an_exported_file(tmp_path):
    with staged_file(tmp_path / "out") as file:
        file.write(b"secret")
    assert stat.S_IMODE((tmp_path / "out").stat().st_mode) == 0o600


def test_a_target_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    with (
        pytest.raises(LogkeelError, match=r"cannot write to .*file/out"),
        staged_directory(tmp_path / "file/out"),
    ):
        pass
