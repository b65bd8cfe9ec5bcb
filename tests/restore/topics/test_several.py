"""`restore topic` with several topics, and `restore groups` after it, into real Kafka."""

import shlex

import pytest

from logkeel.base.times import format_time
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


class Transfers:
    """Four transfers, a second apart, each of one input. The backup of the debits lacks `lag` of them."""

    def __init__(self, kafka, folder, producer, lag=0):
        prefix, scene, brokers, times = f"step-{kafka_id()}", Scene(folder), Brokers(), []
        self.topics = source, debits, credits_ = [f"{prefix}-{name}" for name in ("in", "debits", "credits")]
        worker = Worker(brokers, producer)
        for _ in range(4):
            brokers.now += 1000
            brokers.append((source, 0))
            worker.run((debits, 0), (credits_, 0), source=(source, 0))
            times.append(brokers.now)
        back_up(scene, brokers, until={debits: times[-1 - lag]})
        self.kafka, self.group, self.halfway = kafka, f"group-{producer}", format_time(times[1] + 500)
        self.where = ("--store", scene.store, "--bootstrap-servers", kafka.bootstrap_servers, "-y", "--json")

    def restore(self, *arguments):
        return run("restore topic", *arguments, "--replication-factor", 1, *self.where)

    def groups(self, *options):
        run("restore groups", *options, *self.where)
        return [each.offset for each in group_offsets(self.kafka, self.group)]

    def out_of_step(self, *options):
        found = run("restore groups", *options, *self.where, status=1).facts("output_out_of_step")
        assert all(each["groups"] == [self.group] for each in found)
        return {each["topic"] for each in found}


@pytest.mark.parametrize("offsets", ["--no-preserve-offsets", "--preserve-offsets"])
def test_groups_are_refused_past_their_outputs_and_the_printed_command_fits(shared_kafka, tmp_path, offsets):
    bank = Transfers(shared_kafka, tmp_path, 515100 + len(offsets))
    step = bank.restore(*bank.topics, offsets, "--at", bank.halfway).json["steps"][-1]

    assert bank.out_of_step() == set(bank.topics[1:])
    assert bank.groups(*shlex.split(step.split("`")[1])[3:]) == [2]


def test_groups_are_refused_before_their_outputs_unless_that_is_meant(shared_kafka, tmp_path):
    bank = Transfers(shared_kafka, tmp_path, 525252)
    assert not bank.restore(*bank.topics).facts("cut_alone")

    assert bank.out_of_step("--at", bank.halfway) == set(bank.topics[1:])
    assert bank.groups("--at", bank.halfway, "--ignore-outputs") == [2]


def test_topics_that_are_restored_one_by_one_do_not_pass_for_one_moment(shared_kafka, tmp_path):
    bank = Transfers(shared_kafka, tmp_path, 535353, lag=1)
    assert [len(bank.restore(name).facts("cut_alone")) for name in bank.topics] == [0, 1, 1]

    assert bank.out_of_step() == {bank.topics[2]}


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
