import asyncio
import re
import subprocess

import pytest

from logkeel.archive.writing.writer import Writer
from logkeel.errors import BackupDamaged
from logkeel.replay.points import Point
from logkeel.restore.topics.origin import origin_in_backup
from tests.support.builders import metadata_logs
from tests.support.builders.backups import (
    StoredKraft,
    StoredTopic,
    files_in,
    flip,
    json_lines,
    made_up,
    snapshot_of,
    spoil_header,
)
from tests.support.builders.metadata_logs import log_of
from tests.support.cli import COMMAND
from tests.support.kafka.topic_capture import timelines

JSONL = ("export", "kraft", "--format", "jsonl", "--to", "-")
ANOTHER_HISTORY = made_up(**{f"at_{n}": metadata_logs.config("segment.ms", "1") for n in range(52, 60)})


def test_json_lines_hold_the_records_that_kafkas_own_dump_shows(rich):
    lines = json_lines(rich(*JSONL).out)
    assert [line["offset"] for line in lines] == list(range(272))
    dump = (metadata_logs.RICH.parent / "dump.txt").read_text()
    topics = set(re.findall(r'"TOPIC_RECORD".*?"name":"(.*?)","topicId":"(.*?)"', dump))
    assert topics == {(x["data"]["name"], x["data"]["topic_id"]) for x in lines if x["type"] == "TopicRecord"}
    assert lines[105]["type"] == "RemoveTopicRecord"
    assert len(json_lines(rich(*JSONL, "--before-offset", 21).out)) == 21


def test_json_lines_begin_with_the_snapshot_where_the_log_does_not_start_at_0(tmp_path):
    kraft = StoredKraft(tmp_path, start=30).fill([30, 60], [30, 30, 45])
    flip(kraft.find("snapshot", 30))
    lines = json_lines(kraft(*JSONL).out)
    assert "TopicRecord" in [line["type"] for line in lines if line["snapshot_offset"] == 30]
    assert [line["offset"] for line in lines if line["snapshot_offset"] != 30] == list(range(30, 60))
    assert "nothing from before offset 30" in kraft(*JSONL, "--before-offset", 20, status=2).err


def test_a_record_that_cannot_be_decoded_is_a_line_with_its_error_and_not_its_bytes(tmp_path):
    kraft = StoredKraft(tmp_path, made_up(8, at_6=b"\x01\x7f\x00password")).fill([0, 8], ())
    line = json_lines(kraft(*JSONL).out)[6]
    assert (line["type"], line["value"]) == (None, "[hidden]")
    assert "127" in line["error"]


def test_a_reader_that_goes_away_ends_the_export_quietly(tmp_path):
    StoredKraft(tmp_path, made_up(2000)).part(0, 2000)
    command = [*COMMAND, *JSONL, "--store", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as export:
        export.stdout.readline()
        export.stdout.close()
        assert (export.stderr.read(), export.wait()) == (b"", 141)


@pytest.mark.parametrize("damage", [flip, spoil_header, lambda path: path.unlink()])
def test_any_overlapping_copy_stands_in_for_a_lost_object(kraft, damage, tmp_path):
    kraft.fill(snapshots=[45, 45])
    damage(kraft.segment(0, 60))
    damage(kraft.find("snapshot", 45))
    kraft("export", "kraft", "--to", tmp_path / "out")
    assert log_of(tmp_path / "out") == kraft.data
    assert [path.read_bytes() for path in tmp_path.glob("out/*.checkpoint")] == [snapshot_of(kraft.data, 45)]


@pytest.mark.parametrize(("kind", "position"), [("part", 20), ("snapshot", 30)])
def test_damage_without_a_copy_stops_an_export_unless_it_is_accepted(kraft, kind, position, tmp_path):
    key = kraft.key(flip(kraft.fill().find(kind, position)))
    assert key in kraft("export", "kraft", "--to", tmp_path / "out", status=1).err
    assert not (tmp_path / "out").exists()
    assert key in kraft("export", "kraft", "--to", tmp_path / "out", "--skip-damaged").err
    starts = {"part": [0, 15, 30, 30, 45], "snapshot": [0, 15, 45]}[kind]
    assert sorted(int(name[:20]) for name in files_in(tmp_path / "out")) == starts


def test_a_recorded_gap_is_crossed_with_a_warning(kraft):
    kraft.fill([0, 20], ()).fill([30, 60], [30])
    kraft.gap(20, 30)
    result = kraft(*JSONL)
    assert "lacks offsets 20 to 29" in result.err
    offsets = [line["offset"] for line in json_lines(result.out)]
    assert list(dict.fromkeys(offsets)) == [*range(20), None, *range(30, 60)]


def test_a_topic_whose_last_object_is_unreadable_is_not_cut_short_in_silence(tmp_path):
    topic = StoredTopic(tmp_path / "store")
    topic.capture(100, [(b"k", b"old")])
    key = topic.key(spoil_header(topic.capture(200, [(b"k", b"new")])))
    assert key in topic("export", "state", "--to", tmp_path / "out", status=1).err
    assert topic.last_values("--skip-damaged") == {"k": "old"}
    (timeline,) = asyncio.run(timelines(topic.store, "state"))
    with pytest.raises(BackupDamaged, match=key):
        asyncio.run(origin_in_backup(timeline, Point(), skip_offsets=(), skip_damaged=False, thorough=False))


@pytest.mark.parametrize("covered", [True, False])
def test_a_part_of_another_history_stops_a_read_even_where_a_segment_covers_it(kraft, covered, tmp_path):
    kraft.fill()
    segment = kraft.segment(0, 60 if covered else 55)
    kraft.writer = Writer(kraft.timeline)
    kraft.part(40, 50, ANOTHER_HISTORY)
    stray = kraft.part(50, 58, ANOTHER_HISTORY)
    for command in (
        ["export", "kraft", "--to", tmp_path / "out"],
        ["restore kraft", "--node-id", 1, "--plan", tmp_path / "plan", "--to", tmp_path / "out", "--yes"],
    ):
        error = kraft(*command, status=1).err
        assert kraft.key(stray) in error
        assert kraft.key(segment) in error
        assert not (tmp_path / "out").exists()
    assert kraft.value("--before-offset", 52) == 51


def test_a_read_does_not_fetch_every_part_that_a_segment_has_taken_in(kraft, tmp_path):
    kraft.fill(snapshots=())
    kraft.segment(0, 60)
    for start in range(0, 50, 10):
        flip(kraft.find("part", start))
    assert not kraft("export", "kraft", "--to", tmp_path / "out").err


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("--to -", "must name a directory"),
        ("--to - --format ksqldb", "cannot be exported"),
        ("--to - --format jsonl --side-files", "segments only"),
        ("--to - --format jsonl --skip-offset 3", "ksqldb only"),
    ],
)
def test_options_that_do_not_go_together_are_refused(rich, options, complaint):
    assert complaint in rich("export", "kraft", *options.split(), status=2).err


def test_only_its_owner_can_read_an_export(rich, tmp_path):
    rich("export", "kraft", "--side-files", "--to", tmp_path / "out")
    modes = {(path.is_dir(), path.stat().st_mode & 0o777) for path in (tmp_path / "out").rglob("*")}
    assert modes == {(False, 0o600), (True, 0o700)}


def test_a_topic_is_exported_across_a_gap_only_once_that_is_accepted(tmp_path):
    topic = StoredTopic(tmp_path / "store", policy="delete")
    topic.capture(100, [(b"before", b"1")])
    topic.gap(1, 5)
    topic.ends[0] = 5
    topic.capture(200, [(b"after", b"1")])
    topic("export", "state", "--to", tmp_path / "out", status=1)
    assert not (tmp_path / "out").exists()
    assert topic.last_values("--before-offset", 1) == {"before": "1"}
    assert topic.last_values("--skip-damaged") == {"before": "1", "after": "1"}
    topic("accept-gaps", "state", "--yes")
    assert topic.last_values() == {"before": "1", "after": "1"}
