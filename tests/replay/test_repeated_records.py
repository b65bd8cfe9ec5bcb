"""Reading a timeline that holds a restore into its own emptied topic."""

import pytest

from logkeel.archive.writing.writer import Writer
from logkeel.formats.kafka.records import Producer
from logkeel.formats.kafka.restore_signature import DATA_EPOCH, LAST_EPOCH
from tests.support.builders.backups import StoredTopic, moment

PAIRS = [(b"a", b"1"), (b"b", b"1"), (b"a", b"2")]


@pytest.fixture
def topic(tmp_path):
    stored = StoredTopic(tmp_path, policy="compact,delete")
    stored.capture(10, PAIRS)
    return stored


def capture_restore(topic, second, pairs, epoch=DATA_EPOCH):

    topic.capture(second, pairs, producer=Producer(id=7, epoch=epoch, base_sequence=0))


def offsets(topic, *options):
    return [record["offset"] for record in topic.records(*options)]


@pytest.mark.parametrize(("log_starts", "taken"), [({0: 3}, [3, 4, 5]), ({}, [0, 1, 2])])
def test_a_restore_that_the_first_release_made_and_captured_counts_once(
    topic, monkeypatch, log_starts, taken
):
    monkeypatch.setattr(Writer, "_restore_starts", lambda *_: None)
    topic.set_policy("compact,delete", log_starts)
    capture_restore(topic, 10, PAIRS)
    assert offsets(topic) == taken


def test_a_producer_that_only_happens_to_have_a_restores_epochs_hides_no_record(topic):
    capture_restore(topic, 20, [(b"c", b"1")])
    capture_restore(topic, 30, [(b"d", b"1")], LAST_EPOCH)
    assert offsets(topic) == [0, 1, 2, 3, 4]


def test_a_fold_does_not_bring_back_what_a_restore_left_out(topic):
    topic.set_policy("compact,delete", {0: 3})
    capture_restore(topic, 20, PAIRS[:1])
    capture_restore(topic, 30, PAIRS[2:], LAST_EPOCH)
    assert topic.last_values("--at", moment(15)) == {"a": "2", "b": "1"}
    for second in (55, 100):  # the first fold ends inside the restore
        topic.capture(second, [(b"c", b"1")])
        topic("prune", "--keep", "30s", "--yes")
        assert topic.last_values() == {"a": "2", "c": "1"}
    assert topic.positions("snapshot") == [6]
