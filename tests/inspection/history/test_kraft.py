import asyncio
import re

from logkeel.metadata.records.definitions import NoOpRecord
from tests.support.builders.backups import POISON, StoredKraft, StoredTopic, flip, made_up, moment, run
from tests.support.cli import logkeel
from tests.support.redpanda import files as redpanda_files
from tests.support.redpanda.backup import back_up_once
from tests.support.redpanda.node import Node


def events(backup, *options):
    return backup("history", "--json", *options).json["events"]


def offsets(backup, *options):
    return [event["offset"] for event in events(backup, *options)]


def test_a_line_gives_the_time_and_offset_to_go_back_to(rich, rich_store):
    options = ["--topic", "scratch", "--kind", "topic", "--store", rich_store]
    created, deleted = logkeel("history", *options, env={"TZ": "EST5"}).out.splitlines()
    assert created.endswith(" offset 33: topic scratch created")
    time = re.fullmatch(r"(.*-05:00) offset 105: topic scratch deleted", deleted)[1]
    assert rich("show", "--at", time, "--json").json["before_offset"] == 106


def test_the_undo_command_names_offsets_only_from_a_start(rich_store):
    asked = ["history", "--store", rich_store, "--topic", "scratch", "--kind", "topic"]
    assert " --offset FIRST-LAST --topic scratch " in run(*asked).err
    assert " --offset 105 --topic scratch " in run(*asked, "--last", 1).err
    assert " --offset 33-105 --topic scratch " in run(*asked, "--since", "2020-01-01").err


def test_a_topics_history_has_its_configs_partitions_and_acls_and_no_others(rich):
    found = events(rich, "--topic", "scratch")
    assert {event["kind"] for event in found} == {"topic", "config", "partition", "acl"}
    assert all("scratch" in event["text"] or "topic *" in event["text"] for event in found)


def test_a_stretch_of_time_gives_the_same_events_as_the_whole_history(rich):
    everything = events(rich)
    for first, last in ((0, 20), (30, 70), (60, -1), (-1, -1)):
        since, until = everything[first]["time"], everything[last]["time"]
        wanted = [event for event in everything if since <= event["time"] <= until]
        assert events(rich, "--since", since, "--until", until) == wanted
    assert events(rich, "--last", 3) == everything[-3:]


def test_an_empty_answer_repeats_the_time_that_it_understood(kraft):
    result = kraft.fill()("history", "--since", "2h")
    assert not result.out
    assert re.fullmatch(r"No event matches since 2\d\d\d-.*\n", result.err)


def test_a_recent_history_needs_no_old_object(kraft):
    flip(kraft.fill().find("part", 0))
    assert offsets(kraft, "--since", moment(50)) == list(range(50, 60))


def test_no_filter_hides_a_poison_record(tmp_path):
    kraft = StoredKraft(tmp_path, made_up(at_50=POISON)).fill()
    (event,) = events(kraft, "--topic", "another", "--kind", "acl")
    assert (event["offset"], event["kind"], event["fault"]) == (50, "fault", True)
    assert "--drop-offset 50" in event["text"]
    assert offsets(kraft)[-1] == 59


def test_a_gap_is_an_event_and_what_changed_in_it_is_told(kraft):
    kraft.fill([0, 20], ()).fill([30, 60], [30])
    kraft.gap(20, 30)
    before, gap, change, after = events(kraft, "--since", moment(19), "--until", moment(30))
    assert (before["offset"], gap["kind"], after["offset"]) == (19, "gap", 30)
    assert "offsets 20 to 29 (a recorded gap)" in gap["text"]
    assert "from 19 to 29 (somewhere in offsets 20 to 29)" in change["text"]


def test_history_goes_on_at_the_snapshot_after_a_damaged_object(kraft):
    flip(kraft.fill().find("part", 20))
    found = events(kraft)
    (gap,) = (event for event in found if event["fault"])
    assert "offsets 20 to 29 (missing or damaged objects)" in gap["text"]
    assert found[-1]["offset"] == 59


def test_a_snapshot_ahead_of_the_stored_log_is_news_only_if_something_changed(tmp_path):
    idle = made_up(**{f"at_{offset}": NoOpRecord() for offset in range(20, 30)})
    kraft = StoredKraft(tmp_path, idle).fill([0, 20], [30])
    assert offsets(kraft)[-1] == 19
    kraft.snapshot(40)
    gap, change = events(kraft, "--last", 2)
    assert "the stored log ends there" in gap["text"]
    assert "from 19 to 39" in change["text"]


def test_history_says_where_a_backup_begins_that_is_younger_than_the_question(tmp_path):
    kraft = StoredKraft(tmp_path, start=30).fill([30, 60], [30])
    (start,) = events(kraft, "--since", moment(5), "--topic", "another")
    assert (start["kind"], start["offset"]) == ("start", 30)


def test_a_topics_log_has_a_history_and_an_export_too(tmp_path):
    topic = StoredTopic(tmp_path / "store")
    topic.capture(100, [(b"a", b"one"), (b"a", None)])
    assert [event["kind"] for event in events(topic, "state")] == ["record", "tombstone"]
    topic("export", "topics/state", "--to", tmp_path / "out")
    assert b"one" in (tmp_path / "out" / "state-0" / f"{0:020}.log").read_bytes()


def test_a_redpanda_log_has_a_history_and_an_export_too(tmp_path):
    node, store = Node(tmp_path / "node").found(), tmp_path / "store"
    node.commit(redpanda_files.create_topic("orders"), redpanda_files.create_topic("other"))
    assert asyncio.run(back_up_once(store, node.path)) is None
    assert "topic orders created" in run("history", "redpanda", "--topic", "orders", "--store", store).out
    run("export", "redpanda", "--to", tmp_path / "out", "--store", store)
    assert (tmp_path / "out" / "0-1-v1.log").read_bytes() == b"".join(written.data for written in node.log)
    refusal = run("export", "redpanda", "--format", "jsonl", "--to", "-", "--store", store, status=2)
    assert "cannot be exported with --format jsonl" in refusal.err
    assert run("prune", "--keep", "1s", "--yes", "--json", "--store", store).json["timelines"][0]["exempt"]
    assert run("verify", "--json", "--store", store).json["ok"]
