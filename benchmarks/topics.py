"""What capturing topics costs, on a real Kafka node and MinIO.

python -m benchmarks.topics [catch-up] [requests] [many] [--mebibytes 1024] [--topics 500] [--seconds 30]
"""

import argparse
import json
import random
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import NewTopic

from tests.support.cli import COMMAND, Daemon, write_config
from tests.support.kafka_cluster import Cluster
from tests.support.kafka_dist import NEWEST
from tests.support.kafka_warmup import kafka_distribution
from tests.support.store_servers import Minio
from tests.support.topic_capture import producer

MIB = 2**20
OPERATIONS = ("put", "get", "list")


def config_for(cluster, minio, *include):
    kafka = {"bootstrap_servers": cluster.bootstrap_servers}
    return {"store": minio.store_config(), "kafka": kafka, "topics": {"include": include}}


def json_records(count):
    """Of 1 KiB each. A few thousand differ, which is more than the compressor's window holds."""
    chance = random.Random(1)
    words = [chance.randbytes(4).hex() for _ in range(200)]
    distinct = [
        json.dumps({"id": f"{n:06}", "text": " ".join(chance.choices(words, k=111))}).encode().ljust(1024)
        for n in range(8192)
    ]
    return (distinct[n % len(distinct)] for n in range(count))


def peak_memory(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return next((int(line.split()[1]) / 1024 for line in status.splitlines() if "VmHWM" in line), 0)


def cpu_seconds(pid):
    return sum(psutil.Process(pid).cpu_times()[:2])


def catch_up(cluster, minio, folder, options):
    topic, count = cluster.create_topic(partitions=options.partitions), options.mebibytes * 1024
    client = producer(cluster.bootstrap_servers)
    for index, value in enumerate(json_records(count)):
        client.produce(topic, value, partition=index % options.partitions)
        if index % 20_000 == 0:
            client.flush()
    client.flush()

    consumer = Consumer({"bootstrap.servers": cluster.bootstrap_servers, "group.id": "baseline"})
    began, read = time.monotonic(), 0
    consumer.assign([TopicPartition(topic, index, 0) for index in range(options.partitions)])
    while read < count:
        read += len(consumer.consume(min(10_000, count - read), 1))
    baseline = time.monotonic() - began
    consumer.close()

    config = write_config(folder / "once.yaml", config_for(cluster, minio, topic))
    began, peak, cpu = time.monotonic(), 0, 0
    with subprocess.Popen([*COMMAND, "run", "--once", "--config", config], stdout=subprocess.PIPE) as process:
        while process.poll() is None:
            peak, cpu = max(peak, peak_memory(process.pid)), cpu_seconds(process.pid)
            time.sleep(0.05)
        took = time.monotonic() - began
        if process.returncode or not process.stdout.read().strip().endswith(b" %d" % count):
            raise SystemExit("the catch-up failed")
    print(
        f"catch-up of {options.mebibytes} MiB, start-up included: {options.mebibytes / took:.0f} MiB/s, "
        f"{cpu:.1f} s of CPU, peak {peak:.0f} MiB; {baseline / took:.2f} times the speed of a librdkafka "
        "consumer that stores nothing"
    )
    cluster.delete_topic(topic)


def requests_of(daemon):
    samples = [sample for sample in daemon.samples() if sample.name == "logkeel_store_requests_total"]
    counts = {sample.labels["operation"]: sample.value for sample in samples}
    return [counts.get(operation, 0) for operation in OPERATIONS]


def observe(daemon, label, seconds, work=lambda: None):
    before, pid = requests_of(daemon), daemon.process.pid
    began, cpu = time.monotonic(), cpu_seconds(pid)
    while time.monotonic() < began + seconds:
        work()
        time.sleep(0.02)
    took, cpu = time.monotonic() - began, cpu_seconds(pid) - cpu
    counts = zip(OPERATIONS, before, requests_of(daemon), strict=True)
    rates = ", ".join(f"{(new - old) / took:.2f} {operation.upper()}" for operation, old, new in counts)
    print(f"{label}: {rates} a second; {cpu / took:.1%} of a core, peak {peak_memory(pid):.0f} MiB")


def wait_synced(daemon, topics):
    now = time.time()

    def synced():
        time.sleep(1)  # a scrape of hundreds of logs is not free
        name = "logkeel_last_synced_timestamp_seconds"
        return sum(sample.value > now for sample in daemon.samples() if sample.name == name) == topics

    daemon.wait_for(synced, "every topic to be in sync", timeout=600)
    time.sleep(3)  # for the contexts


def writing(cluster, topic, partitions):
    client, value = producer(cluster.bootstrap_servers), next(json_records(1))

    def write():
        for partition in range(partitions):
            client.produce(topic, value, partition=partition)
        client.flush()

    return write


def requests(cluster, minio, folder, options):
    topic = cluster.create_topic(partitions=50)
    with Daemon(folder / "requests", config_for(cluster, minio, topic)) as daemon:
        wait_synced(daemon, 1)
        observe(daemon, "50 busy partitions", options.seconds, writing(cluster, topic, 50))
        wait_synced(daemon, 1)
        time.sleep(15)  # a writer looks for peers once more after its last part
        observe(daemon, "50 idle partitions", options.seconds)


def many(cluster, minio, folder, options):
    names = [f"many-{index}" for index in range(options.topics)]
    for future in cluster.admin().create_topics([NewTopic(name, 1, 1) for name in names]).values():
        future.result()
    client, values = producer(cluster.bootstrap_servers), list(json_records(100))
    for name in names:
        for value in values:
            client.produce(name, value)
    client.flush()
    config = config_for(cluster, minio, "many-*")
    for label in ("first start", "restart"):
        with Daemon(folder / "many", config) as daemon:
            wait_synced(daemon, len(names))
            counts = zip(OPERATIONS, requests_of(daemon), strict=True)
            each = ", ".join(f"{count / len(names):.1f} {operation.upper()}" for operation, count in counts)
            pid = daemon.process.pid
            print(
                f"{len(names)} topics, {label}: {each} a topic; {cpu_seconds(pid):.0f} s of CPU, "
                f"peak {peak_memory(pid):.0f} MiB"
            )
            if label == "restart":
                observe(daemon, f"{len(names)} idle topics", options.seconds)
                observe(daemon, "the same with one busy", options.seconds, writing(cluster, names[0], 1))


def main():
    cases = {"catch-up": catch_up, "requests": requests, "many": many}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(cases)}; by default all")
    parser.add_argument("--mebibytes", type=int, default=1024)
    parser.add_argument("--partitions", type=int, default=1, help="of the topic that is caught up")
    parser.add_argument("--topics", type=int, default=500)
    parser.add_argument("--seconds", type=int, default=30)
    options = parser.parse_args()
    if unknown := set(options.cases) - set(cases):
        parser.error(f"there is no case {unknown.pop()!r}")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        with (
            Cluster(kafka_distribution(NEWEST), folder / "kafka", combined=1) as cluster,
            Minio(folder / "minio") as minio,
        ):
            for name in options.cases or cases:
                cases[name](cluster, minio, folder, options)


if __name__ == "__main__":
    main()
