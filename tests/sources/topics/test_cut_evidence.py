"""What a daemon captures for the cut without being asked."""

import asyncio

import pytest

from logkeel.archive.backup import Backup
from logkeel.formats.framings import FRAMINGS
from logkeel.sources.topics.cut_evidence import FOLDER, EvidenceFolder, Watermarks
from logkeel.stores.directory.store import DirectoryStore
from tests.support.cli import logkeel, write_config
from tests.support.kafka.admin import commit_offsets
from tests.support.kafka.topic_capture import capture_config, produce
from tests.support.scenarios import tiered_cluster as t

OFFSETS, STATE = "__consumer_offsets", "__transaction_state"


def back_up(cluster, folder, include, **topics):
    config = capture_config(cluster.bootstrap_servers, folder / "store", include, **topics)
    said = logkeel("run", "--once", "--config", write_config(folder / "config.yaml", config)).out
    return {line.partition(":")[0].removeprefix("topics/") for line in said.splitlines()}


@pytest.mark.parametrize("exclude", [[], [STATE]])
def test_the_coordinators_log_is_captured_from_the_first_transaction_on(shared_kafka, tmp_path, exclude):
    name = shared_kafka.create_topic()
    client = t.transactional(shared_kafka, name)
    produce(shared_kafka.bootstrap_servers, name, ["plain"])
    assert back_up(shared_kafka, tmp_path, [name], exclude=exclude) == {name}
    client.begin_transaction()
    t.send(client, name, "a", size=1)
    client.commit_transaction(200)
    shared_kafka.wait_for_end(name, 3)
    for _ in range(2):  # the second meets no transaction
        assert back_up(shared_kafka, tmp_path, [name], exclude=exclude) == {name, STATE}.difference(exclude)


def test_positions_are_stored_after_the_watermarks_of_the_selected_topics(shared_kafka, tmp_path):
    async def watermarks():
        backup = Backup(DirectoryStore(tmp_path / "store", create=False), FRAMINGS)
        (timeline,) = (await backup.timelines(f"topics/{OFFSETS}")).readable
        return (await EvidenceFolder(backup, timeline).read()).watermarks

    name = shared_kafka.create_topic(partitions=2)
    for end in (1, 2):
        produce(shared_kafka.bootstrap_servers, name, ["output"], partition=1)
        commit_offsets(shared_kafka, name, {name: 0})
        back_up(shared_kafka, tmp_path, [name, OFFSETS])
        seen = asyncio.run(watermarks())[name].partitions
        assert {number: each.latest[-1][0] for number, each in seen.items()} == {0: 0, 1: end}
    assert len(list((tmp_path / "store" / FOLDER).rglob("*.evidence"))) == 1

    commit_offsets(shared_kafka, name, {name: 1})
    back_up(shared_kafka, tmp_path, [OFFSETS])
    assert asyncio.run(watermarks()) == {}


def test_watermarks_remember_the_end_of_an_idle_spell_through_a_long_burst():
    seen = Watermarks()
    for time, offset in enumerate([5, 5, 5, 6, 7, 8, 9, 10]):
        seen = seen.seen(offset, time)
    assert [seen.whole_until(end) for end in (4, 5, 7, 8, 10)] == [None, 2, 2, 5, 7]
