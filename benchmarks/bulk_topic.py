"""Catching up on a large topic and restoring it, beside an operator's pipelines and another program."""

import json
import random
from dataclasses import dataclass, field
from statistics import median

from confluent_kafka import Consumer, TopicPartition

from benchmarks.peer import Peer
from benchmarks.rig import LATENCIES, measure, rclone_env, report, require, with_latency
from tests.support.cli import COMMAND, write_config
from tests.support.kafka.topic_capture import producer
from tests.support.kafka.wire import kafka_id


def json_records(count):
    """Of 1 KiB each. A few thousand differ, which is more than the compressor's window holds."""
    chance = random.Random(1)
    words = [chance.randbytes(4).hex() for _ in range(200)]
    distinct = [
        json.dumps({"id": f"{n:06}", "text": " ".join(chance.choices(words, k=111))}).encode().ljust(1024)
        for n in range(8192)
    ]
    return (distinct[n % len(distinct)] for n in range(count))


@dataclass(frozen=True)
class Shape:
    """How the topic was written."""

    label: str = ""
    partitions: int = 4
    producer: dict = field(default_factory=dict)


_OWN, _PIPELINE, _PEER = "logkeel", "the pipeline", "the peer"
_USUAL = Shape()
_OTHER_SHAPES = (
    Shape("in one partition and large batches", partitions=1, producer={"batch.size": 1_000_000}),
    Shape("in 16 KiB batches", producer={"batch.size": 16384}),
    Shape("in 50 partitions", partitions=50),
    Shape("compressed by its producer", producer={"compression.type": "lz4"}),
)


def _filled_topic(cluster, mebibytes, shape):
    topic = cluster.create_topic(partitions=shape.partitions)
    client = producer(cluster.bootstrap_servers, **{"batch.size": 65536} | shape.producer)
    for index, value in enumerate(json_records(mebibytes * 1024)):
        client.produce(topic, value, partition=index % shape.partitions)
        if index % 20_000 == 0:
            client.flush()
    client.flush()
    return topic


def _check_and_delete(cluster, topic, mebibytes, shape):
    consumer = Consumer({"bootstrap.servers": cluster.bootstrap_servers, "group.id": "unused"})
    records = sum(
        consumer.get_watermark_offsets(TopicPartition(topic, n))[1] for n in range(shape.partitions)
    )
    consumer.close()
    if records != mebibytes * 1024:
        raise SystemExit(f"{topic} was restored with {records} records")
    cluster.delete_topic(topic)
    cluster.wait_for(lambda: not list(cluster.node(1).log_dirs[0].glob(f"{topic}-*")), "its files to go")


def _round(rig, cluster, topic, mebibytes, shape, latency, number):
    """The costs of a catch-up and of a restore, each by who did it."""
    servers = cluster.bootstrap_servers
    with rig.store(latency) as (store, _):
        if not latency:  # the relay would only take processor time from both sides
            store["endpoint"] = rig.minio.endpoint
        settings = {
            "store": store,
            "kafka": {"bootstrap_servers": servers},
            "topics": {"include": topic, "state_topics": False},
        }
        config = write_config(rig.new_folder() / "config", settings)
        env, dump = rclone_env(store), f"bucket:{rig.minio.new_bucket()}/dump.zst"

        def dumping():
            return measure(f"kcat -C -q -e -b {servers} -t {topic} | zstd -1 | rclone rcat {dump}", env)

        def catch_up():
            return measure([*COMMAND, "run", "--once", "--config", config])

        def loading():
            copy = cluster.create_topic(partitions=shape.partitions)
            codec = shape.producer.get("compression.type", "none")
            cost = measure(f"rclone cat {dump} | zstd -d | kcat -P -q -z {codec} -b {servers} -t {copy}", env)
            _check_and_delete(cluster, copy, mebibytes, shape)
            return cost

        def restore():
            copy = f"restored-{kafka_id()}"
            cost = measure([*COMMAND, "restore", "topic", topic, "--as", copy, "--yes", "--config", config])
            _check_and_delete(cluster, copy, mebibytes, shape)
            return cost

        def peer_restore():
            copy = f"restored-{kafka_id()}"
            cost = peer.restore(copy)
            _check_and_delete(cluster, copy, mebibytes, shape)
            return cost

        catch_ups, restores = {_OWN: catch_up, _PIPELINE: dumping}, {_OWN: restore, _PIPELINE: loading}
        if rig.peer:
            peer = Peer(rig, store, servers, topic)
            catch_ups[_PEER], restores[_PEER] = peer.back_up, peer_restore
        sides = list(catch_ups)
        first = number % len(sides)  # no side always goes first
        order = sides[first:] + sides[:first]
        return [{side: work[side]() for side in order} for work in (catch_ups, restores)]


def _report(label, mebibytes, rounds, targets):
    """Medians, but the highest peak. `targets` are the least speeds, as multiples of a baseline's."""
    seconds = median(costs[_OWN].seconds for costs in rounds)
    peak = max(costs[_OWN].peak_mib for costs in rounds)
    figure = (
        f"{seconds:.2f} s, {mebibytes / seconds:.0f} MiB/s, "
        f"{median(costs[_OWN].cpu_seconds for costs in rounds):.2f} s of CPU, peak {peak:.0f} MiB"
    )
    report(label, figure, "256 MiB" if targets else None, peak <= 256)
    for side in sorted(rounds[0].keys() - {_OWN}):
        baseline = median(costs[side].seconds for costs in rounds)
        ratios = [costs[side].seconds / costs[_OWN].seconds for costs in rounds]
        figure = (
            f"{baseline:.2f} s, {median(costs[side].cpu_seconds for costs in rounds):.2f} s of CPU; "
            f"logkeel is {baseline / seconds:.2f} times as fast "
            f"({min(ratios):.2f} to {max(ratios):.2f} in {len(rounds)} rounds)"
        )
        least = targets.get(side)
        report(f"  {side}", figure, least and f"{least} times", least and baseline / seconds >= least)


def _compare(rig, cluster, mebibytes, shape, latencies, *, rounds, targets=({}, {})):
    topic = _filled_topic(cluster, mebibytes, shape)
    for latency in latencies:
        costs = zip(
            *(_round(rig, cluster, topic, mebibytes, shape, latency, n) for n in range(rounds)), strict=True
        )
        size = with_latency(f"{mebibytes} MiB {shape.label}".strip(), latency)
        for work, found, least in zip(("catch-up", "restore"), costs, targets, strict=True):
            _report(f"{work}, {size}", mebibytes, found, {} if latency else least)
    cluster.delete_topic(topic)


def large_topic(rig):
    require("kcat", "zstd", "rclone")
    cluster, full = rig.full_speed_broker(), rig.scaled(1024)
    targets = {_PEER: 1.25, _PIPELINE: 2}, {_PEER: 1.4}
    _compare(rig, cluster, full, _USUAL, LATENCIES, rounds=5, targets=targets)
    targets = {_PIPELINE: 1}, {_PIPELINE: 1}
    _compare(rig, cluster, max(full // 10, 1), _USUAL, LATENCIES, rounds=3, targets=targets)


def topic_shapes(rig):
    require("kcat", "zstd", "rclone")
    cluster = rig.full_speed_broker()
    for shape in _OTHER_SHAPES:
        _compare(rig, cluster, rig.scaled(1024), shape, LATENCIES[:1], rounds=3)
