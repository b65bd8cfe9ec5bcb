"""Catching up on a large topic and restoring it, beside the pipelines that an operator would write."""

import json
import random

from confluent_kafka import Consumer, TopicPartition

from benchmarks.rig import LATENCIES, measure, rclone_env, report, require, with_latency
from tests.support.cli import COMMAND, write_config
from tests.support.topic_capture import producer


def json_records(count):
    """Of 1 KiB each. A few thousand differ, which is more than the compressor's window holds."""
    chance = random.Random(1)
    words = [chance.randbytes(4).hex() for _ in range(200)]
    distinct = [
        json.dumps({"id": f"{n:06}", "text": " ".join(chance.choices(words, k=111))}).encode().ljust(1024)
        for n in range(8192)
    ]
    return (distinct[n % len(distinct)] for n in range(count))


def _filled_topic(cluster, mebibytes):
    topic, client = cluster.create_topic(), producer(cluster.bootstrap_servers)
    for index, value in enumerate(json_records(mebibytes * 1024)):
        client.produce(topic, value)
        if index % 20_000 == 0:
            client.flush()
    client.flush()
    return topic


def _check_and_delete(cluster, topic, mebibytes):
    consumer = Consumer({"bootstrap.servers": cluster.bootstrap_servers, "group.id": "unused"})
    _, end = consumer.get_watermark_offsets(TopicPartition(topic, 0))
    consumer.close()
    if end != mebibytes * 1024:
        raise SystemExit(f"{topic} was restored with {end} records")
    cluster.delete_topic(topic)


def _report(label, mebibytes, own, baseline, least):
    ratio = baseline.seconds / own.seconds
    figure = (
        f"{own.seconds:.1f} s, {mebibytes / own.seconds:.0f} MiB/s, {own.cpu_seconds:.1f} s of CPU, "
        f"peak {own.peak_mib:.0f} MiB; the pipeline {baseline.seconds:.1f} s; {ratio:.2f} times as fast"
    )
    target = least and f"{least} times, 256 MiB"
    report(label, figure, target, least and ratio >= least and own.peak_mib <= 256)


def large_topic(rig):
    require("kcat", "zstd", "rclone")
    cluster = rig.cluster(combined=1, properties={"log.segment.delete.delay.ms": 0})
    servers, full = cluster.bootstrap_servers, rig.scaled(1024)
    for mebibytes in (max(full // 10, 1), full):
        topic = _filled_topic(cluster, mebibytes)
        for latency in LATENCIES:
            with rig.store(latency) as (store, _):
                if not latency:  # the relay would only take processor time from both sides
                    store["endpoint"] = rig.minio.endpoint
                settings = {"store": store, "kafka": {"bootstrap_servers": servers}}
                config = write_config(rig.new_folder() / "config", settings | {"topics": {"include": topic}})
                env, dump = rclone_env(store), f"bucket:{rig.minio.new_bucket()}/dump.zst"
                size = with_latency(f"{mebibytes} MiB", latency)

                baseline = measure(
                    f"kcat -C -q -e -b {servers} -t {topic} | zstd -1 | rclone rcat {dump}", env
                )
                own = measure([*COMMAND, "run", "--once", "--config", config])
                _report(f"catch-up, {size}", mebibytes, own, baseline, 1.5 if mebibytes == full else None)

                copy = cluster.create_topic()
                baseline = measure(f"rclone cat {dump} | zstd -d | kcat -P -q -b {servers} -t {copy}", env)
                _check_and_delete(cluster, copy, mebibytes)
                copy = f"{copy}-restored"
                own = measure(
                    [*COMMAND, "restore", "topic", topic, "--as", copy, "--yes", "--config", config]
                )
                _check_and_delete(cluster, copy, mebibytes)
                _report(f"restore, {size}", mebibytes, own, baseline, 1 if mebibytes == full else None)
