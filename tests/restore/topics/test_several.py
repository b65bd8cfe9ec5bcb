"""`restore topic` with several topics, and `restore groups` after it, into real Kafka."""

import pytest

from tests.support.builders.backups import run
from tests.support.builders.cluster_backups import Scene
from tests.support.builders.transaction_logs import Brokers, Worker, back_up
from tests.support.kafka.admin import group_offsets
from tests.support.kafka.topic_capture import consume
from tests.support.kafka.wire import kafka_id


def test_topics_and_groups_take_the_same_cut_and_the_same_answer(shared_kafka, tmp_path):
    prefix, scene, brokers, times = f"cut-{kafka_id()}", Scene(tmp_path), Brokers(), []
    source, debits, credits_ = (f"{prefix}-{name}" for name in ("in", "debits", "credits"))
    worker = Worker(brokers, 424242)
    for _ in range(4):
        brokers.now += 600_000
        brokers.append((source, 0))
        worker.run((debits, 0), (credits_, 0), source=(source, 0))
        times.append(brokers.now)
    back_up(scene, brokers, until={credits_: times[1]})
    where = ("--store", scene.store, "--bootstrap-servers", shared_kafka.bootstrap_servers, "--yes", "--json")
    topics = (source, f"{prefix}-*its", "--replication-factor", 1, *where)

    assert run("restore topic", *topics, status=1).facts("capture_stopped")[0]["stopped"] == [credits_]
    plan = run("restore topic", *topics, "--go-back")
    assert [(each["topic"], each["records"]) for each in plan.json["plan"]["topics"]] == [
        (source, 4),
        (credits_, 2),
        (debits, 2),
    ]
    assert plan.facts("cut_back")[0]["topics"] == [debits]
    assert [len(consume(shared_kafka.bootstrap_servers, name)) for name in (debits, credits_)] == [2, 2]

    assert run("restore groups", *where, status=1).facts("capture_stopped")[0]["stopped"] == [credits_]
    run("restore groups", *where, "--go-back")
    assert [(each.topic, each.offset) for each in group_offsets(shared_kafka, "group-424242")] == [
        (source, 2)
    ]


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["a", "b", "--as", "c"], "--as"),
        (["a*", "--skip-offset", 1], "--skip-offset"),
        (["a", "--go-back"], "--go-back"),
        (["a", "typo"], "'typo'"),
        (["a", "kraft"], "restore kraft"),
        (["__*"], "'__*'"),
        (["a", "b", "--topic-timeline", "c=1"], "--topic-timeline c"),
    ],
)
def test_a_wrong_choice_of_topics_is_named(tmp_path, shared_kafka, arguments, named):
    scene, brokers = Scene(tmp_path), Brokers()
    Worker(brokers, 1).run(("a", 0), ("b", 0))
    back_up(scene, brokers)
    where = ("--store", scene.store, "--bootstrap-servers", shared_kafka.bootstrap_servers)
    assert named in run("restore topic", *arguments, *where, status=2).err
