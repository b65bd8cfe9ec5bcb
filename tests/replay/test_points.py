"""Where `--at`, `--before-offset` and `--timeline` cut a log."""

import pytest

from tests.support.builders.backups import StoredKraft, StoredTopic, flip, made_up, moment, run, spoil_header


def test_a_time_takes_every_batch_up_to_and_including_it(kraft):
    kraft.fill()
    for second in (4, 9, 10, 14, 15, 29, 30, 59):
        assert kraft.value("--at", moment(second)) == second
        assert kraft.value("--at", moment(second + 0.999)) == second
        assert kraft.value("--before-offset", second + 1) == second
    assert kraft.value("--at", "now") == kraft.value() == 59


def test_overlapping_objects_move_no_cut(kraft):
    kraft.fill(snapshots=())
    kraft.segment(5, 35)
    kraft.part(33, 47)
    assert [kraft.value("--at", moment(second)) for second in range(4, 60, 5)] == list(range(4, 60, 5))


@pytest.mark.parametrize(
    ("point", "complaint"),
    [
        (["--at", "1969-12-31T23:00Z"], "holds nothing from before"),
        (["--before-offset", 61], "ends before offset 60"),
        (["--at", "now", "--before-offset", 5], "not both"),
        (["--at", "teatime"], "is not a time"),
        (["--timeline", 2], "no readable timeline 2"),
    ],
)
def test_a_point_that_does_not_exist_is_a_usage_error(kraft, point, complaint):
    assert complaint in kraft.fill()("show", *point, status=2).err


def test_among_several_timelines_none_is_guessed(kraft):
    kraft.fill()
    StoredKraft(kraft.store, made_up(8), number=2).part(0, 8)
    for command in (
        ["show"],
        ["history"],
        ["diff", "--from-offset", 5],
        ["export", "kraft", "--to", "unused"],
    ):
        error = kraft(*command, status=2).err
        assert "--timeline" in error
        assert "ends at position 60" in error
        assert "ends at position 8" in error
    assert (kraft.value("--timeline", 1), kraft.value("--timeline", 2)) == (59, 7)


def test_a_time_in_a_gap_gives_what_precedes_it_and_says_so(kraft):
    kraft.fill([0, 20], ()).fill([30, 60], [30])
    kraft.gap(20, 30)
    result = kraft("show", "--at", moment(25), "--json")
    assert result.json["before_offset"] == 20
    assert "lacks offsets 20 to 29" in result.err
    assert not kraft("show", "--at", moment(29)).err
    assert kraft.value("--at", moment(29)) == 29


@pytest.mark.parametrize("damage", [flip, spoil_header])
def test_a_time_in_a_damaged_last_object_is_not_moved_in_silence(kraft, damage, tmp_path):
    damage(kraft.fill().find("part", 50))
    assert "lacks offsets 50 to 59" in kraft("show", "--at", moment(55)).err
    assert (
        "lacks offsets 50 to 59" in kraft("export", "kraft", "--at", moment(55), "--to", tmp_path / "out").err
    )
    restore = [
        "--node-id",
        1,
        "--plan",
        tmp_path / "plan",
        "--to",
        tmp_path / "node",
        "--at",
        moment(55),
        "--dry-run",
    ]
    assert "50 to 59" in kraft("restore kraft", *restore, status=1).err


def test_a_snapshot_that_is_ahead_of_the_stored_log_is_its_end(kraft):
    kraft.fill([0, 20], [25])
    assert kraft.value() == kraft.value("--at", moment(24)) == 24
    assert kraft.value("--at", moment(23)) == 19
    assert "--before-offset 20 takes the whole log" in kraft("show", "--drop-offset", 10, status=1).err


def test_a_topic_is_cut_by_capture_time_whatever_its_records_claim(tmp_path):
    topic = StoredTopic(tmp_path / "store", partitions=2)
    topic.capture(100, [(b"a", b"1"), (b"b", b"1")])
    topic.capture(200, [(b"c", b"1"), (b"d", b"1")], partition=1)
    topic.capture(300, [(b"a", b"2")])
    assert topic.last_values("--at", moment(199)) == {"a": "1", "b": "1"}
    assert topic.last_values("--at", moment(200)) == {"a": "1", "b": "1", "c": "1", "d": "1"}
    assert topic.last_values()["a"] == "2"
    error = topic("export", "state", "--before-offset", 1, "--to", tmp_path / "out", status=2).err
    assert "2 partitions, so it needs --at" in error


def test_a_catch_up_is_cut_by_record_time_with_a_warning(tmp_path):
    topic = StoredTopic(tmp_path / "store")
    topic.capture(100, [(b"k", b"98"), (b"k", b"99"), (b"k", b"100")], live=False)
    assert topic.last_values("--at", moment(99)) == {"k": "99"}
    assert "catch-up" in topic("export", "state", "--at", moment(99), "--to", tmp_path / "out").err


def test_a_misspelt_log_is_answered_with_the_nearest(tmp_path):
    topic = StoredTopic(tmp_path / "store", "_schemas")
    assert "it has topics/_schemas" in topic("history", "topics/schemas", status=2).err


def test_an_empty_store_is_told_from_an_empty_log(tmp_path):
    assert "holds no backup" in run("show", "--store", tmp_path, status=2).err
