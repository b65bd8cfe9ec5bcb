"""What many partitions and many topics cost in requests and memory."""

import time

from confluent_kafka.admin import NewTopic

from benchmarks.bulk_topic import json_records
from benchmarks.rig import cpu_seconds, peak_memory, report
from tests.support.cli import Daemon
from tests.support.kafka.topic_capture import producer

OPERATIONS = ("put", "get", "list")


def _daemon(rig, cluster, include):
    kafka = {"bootstrap_servers": cluster.bootstrap_servers}
    config = {
        "store": rig.minio.store_config(),
        "kafka": kafka,
        "topics": {"include": include, "state_topics": False},
    }
    return Daemon(rig.new_folder(), config | {"verification": {"interval": 0}})


def _requests(daemon):
    samples = [sample for sample in daemon.samples() if sample.name == "logkeel_store_requests_total"]
    return {sample.labels["operation"]: sample.value for sample in samples}


def _observe(daemon, seconds, work=lambda: None):
    """PUTs a second, and all that was seen in words."""
    before, pid = _requests(daemon), daemon.process.pid
    began, cpu = time.monotonic(), cpu_seconds(pid)
    while time.monotonic() < began + seconds:
        work()
        time.sleep(0.02)
    took, cpu, after = time.monotonic() - began, cpu_seconds(pid) - cpu, _requests(daemon)
    rates = {operation: (after[operation] - before[operation]) / took for operation in OPERATIONS}
    requests = ", ".join(f"{rate:.2f} {operation.upper()}" for operation, rate in rates.items())
    return rates["put"], f"{requests} a second; {cpu / took:.1%} of a core"


def _wait_synced(daemon, topics):
    now = time.time()

    def synced():
        time.sleep(1)  # a scrape of hundreds of logs is not free
        name = "logkeel_last_synced_timestamp_seconds"
        return sum(sample.value > now for sample in daemon.samples() if sample.name == name) == topics

    daemon.wait_for(synced, "every topic to be in sync", timeout=600)


def wide_topic(rig):
    cluster = rig.cluster(combined=1)
    topic, client = cluster.create_topic(partitions=50), producer(cluster.bootstrap_servers)
    value = next(json_records(1))

    def write():
        for partition in range(50):
            client.produce(topic, value, partition=partition)
        client.flush()

    with _daemon(rig, cluster, topic) as daemon:
        _wait_synced(daemon, 1)
        puts, figure = _observe(daemon, rig.scaled(20), write)
        report("50 busy partitions", figure, "about 1 PUT", puts < 1.2)
        _wait_synced(daemon, 1)
        puts, figure = _observe(daemon, rig.scaled(20))
        report("50 idle partitions", figure, "no PUT", puts == 0)


def many_topics(rig):
    cluster, names = rig.cluster(combined=1), [f"many-{index}" for index in range(rig.scaled(500))]
    for future in cluster.admin().create_topics([NewTopic(name, 1, 1) for name in names]).values():
        future.result()
    client, values = producer(cluster.bootstrap_servers), list(json_records(100))
    for name in names:
        for value in values:
            client.produce(name, value)
    client.flush()
    began = time.monotonic()
    with _daemon(rig, cluster, "many-*") as daemon:
        _wait_synced(daemon, len(names))
        report(
            f"{len(names)} topics of 100 KiB are in sync", f"{time.monotonic() - began:.0f} s after the start"
        )
        time.sleep(10)  # for the contexts, and the writers' first looks for peers
        report("idle", _observe(daemon, rig.scaled(15))[1])
        peak = peak_memory(daemon.process.pid)
        report("peak memory", f"{peak:.0f} MiB", "256 MiB", peak <= 256)
