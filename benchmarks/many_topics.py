"""What many partitions and many topics cost in requests and memory."""

import json
import threading
import time
from contextlib import ExitStack
from itertools import cycle, islice

import psutil
from confluent_kafka.admin import NewTopic

from benchmarks.bulk_topic import json_records
from benchmarks.lag import lags
from benchmarks.rig import MIB, cpu_seconds, measure, peak_memory, percentile, report
from tests.support.cli import COMMAND, Daemon, write_config
from tests.support.kafka.topic_capture import producer

OPERATIONS = ("put", "get", "list")


def _daemon(rig, cluster, include, store=None, group=None, **sections):
    kafka = {"bootstrap_servers": cluster.bootstrap_servers}
    config = {
        "store": store or rig.minio.store_config(),
        "kafka": kafka,
        "topics": {"include": include, "state_topics": False, "group": group},
    }
    return Daemon(rig.new_folder(), config | {"verification": {"interval": 0}} | sections)


def _requests(daemon):
    samples = [sample for sample in daemon.samples() if sample.name == "logkeel_store_requests_total"]
    return {sample.labels["operation"]: sample.value for sample in samples}


def _observe(daemon, seconds, work=lambda: None):
    """PUTs a second, the share of a core, and all that was seen in words."""
    before, pid = _requests(daemon), daemon.process.pid
    began, cpu = time.monotonic(), cpu_seconds(pid)
    while time.monotonic() < began + seconds:
        work()
        time.sleep(0.02)
    took, cpu, after = time.monotonic() - began, cpu_seconds(pid) - cpu, _requests(daemon)
    rates = {operation: (after[operation] - before[operation]) / took for operation in OPERATIONS}
    requests = ", ".join(f"{rate:.2f} {operation.upper()}" for operation, rate in rates.items())
    return rates["put"], cpu / took, f"{requests} a second; {cpu / took:.1%} of a core"


def _wait_synced(daemon, topics, *others):
    now = time.time()

    def synced():
        time.sleep(1)  # a scrape of hundreds of logs is not free
        samples = (sample for each in (daemon, *others) for sample in each.samples())
        return (
            sum(s.value > now for s in samples if s.name == "logkeel_last_synced_timestamp_seconds") == topics
        )

    daemon.wait_for(synced, "every topic to be in sync", timeout=600)


def _create(cluster, count):
    names = [f"many-{index}" for index in range(count)]
    for future in cluster.admin().create_topics([NewTopic(name, 1, 1) for name in names]).values():
        future.result()
    return names


class _Load:
    """Records of 200 bytes, spread evenly over the topics and over time."""

    def __init__(self, cluster, names, per_second):
        self._client, self._rate = producer(cluster.bootstrap_servers, **{"linger.ms": 20}), per_second
        self._records = zip(cycle(names), cycle([value[:200] for value in json_records(8191)]))
        self.commits = []

    def __enter__(self):
        self._ended, self._thread = threading.Event(), threading.Thread(target=self._write)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._ended.set()
        self._thread.join()
        self._client.flush()

    def _write(self):
        began, sent = time.monotonic(), 0
        while not self._ended.is_set():
            for name, value in islice(self._records, int((time.monotonic() - began) * self._rate) - sent):
                self._client.produce(name, value, on_delivery=self._note)
                sent += 1
            self._client.poll(0)
            time.sleep(0.01)

    def _note(self, error, record):
        if not error:
            self.commits.append((f"topics/{record.topic()}", record.offset(), time.monotonic()))


def _under_load(rig, cluster, names, daemons, relay, *, per_second, seconds):
    """For the first daemon: PUTs a second, its share of a core, and words. Then the p99 of all records."""
    _wait_synced(daemons[0], len(names), *daemons[1:])
    with _Load(cluster, names, per_second) as load:
        time.sleep(rig.scaled(30))  # each topic's first part follows its format marker
        began = time.monotonic()
        seen = _observe(daemons[0], rig.scaled(seconds))
        commits = [commit for commit in load.commits if commit[2] >= began]
    _wait_synced(daemons[0], len(names), *daemons[1:])
    return *seen, percentile(lags(relay, commits), 99)


def _memory(daemon):
    return peak_memory(daemon.process.pid)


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
        puts, _, figure = _observe(daemon, rig.scaled(20), write)
        report("50 busy partitions", figure, "about 1 PUT", puts < 1.2)
        _wait_synced(daemon, 1)
        puts, _, figure = _observe(daemon, rig.scaled(20))
        report("50 idle partitions", figure, "no PUT", puts == 0)


def idle_topics(rig):
    cluster = rig.cluster(combined=1)
    names = _create(cluster, rig.scaled(500))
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
        _, share, figure = _observe(daemon, rig.scaled(60))
        report("idle", figure, "2%", share <= 0.02)
        report("peak memory", f"{_memory(daemon):.0f} MiB", "256 MiB", _memory(daemon) <= 256)


def busy_topics(rig):
    cluster = rig.full_speed_broker()
    names = _create(cluster, 100)
    with rig.store() as (store, relay), _daemon(rig, cluster, "many-*", store) as daemon:
        puts, share, figure, p99 = _under_load(
            rig, cluster, names, [daemon], relay, per_second=500, seconds=60
        )
        figure += f"; p99 {p99:.2f} s; {_memory(daemon):.0f} MiB"
        report("100 topics, each written 5 times a second", figure, "3 PUT, 15%", puts <= 3 and share <= 0.15)


def thousand_topics(rig):
    cluster = rig.full_speed_broker()
    names = _create(cluster, 1000)
    with rig.store() as (store, relay), _daemon(rig, cluster, "many-*", store) as daemon:
        _, share, figure, p99 = _under_load(rig, cluster, names, [daemon], relay, per_second=1000, seconds=90)
        met = p99 <= 2 and share <= 0.5 and _memory(daemon) <= 300
        figure += f"; p99 {p99:.2f} s; {_memory(daemon):.0f} MiB"
        report("each written every second", figure, "2 s, half a core, 300 MiB", met)
        _report_status(rig, daemon, store, "with their parts in journals")
        series = len(daemon.samples())
        report("/metrics", f"{series} series", "12,000", series <= 12_000)


def thousand_topics_drained(rig):
    """Journals are drained after twelve intervals: here in every second minute, and not once an hour."""
    cluster = rig.full_speed_broker()
    names, often = _create(cluster, 1000), {"consolidate_interval": 10 * rig.scale}
    with rig.store() as (store, relay), _daemon(rig, cluster, "many-*", store, archive=often) as daemon:
        _, _, figure, p99 = _under_load(rig, cluster, names, [daemon], relay, per_second=1000, seconds=150)
        drains = sum(event.get("segments", 0) for event in daemon.events()) / len(names)
        report(f"through {drains:.0f} drains", f"{figure}; p99 {p99:.2f} s; {_memory(daemon):.0f} MiB")
        _report_status(rig, daemon, store, "with segments too")


def _report_status(rig, daemon, store, label):
    began = time.monotonic()
    answer = daemon.get("/status")
    took = time.monotonic() - began
    segments = sum(log["timelines"][0]["segments"] for log in json.loads(answer)["logs"])
    report(f"/status, {label}", f"{took:.2f} s", "0.2 s", took <= 0.2)
    config = write_config(rig.new_folder() / "config", {"store": store | {"endpoint": rig.minio.endpoint}})
    cost = measure([*COMMAND, "status", "--config", config])
    figure = f"{cost.seconds:.1f} s, {cost.cpu_seconds:.1f} s of CPU, for {segments} segments"
    report(f"status, {label}", figure, "3 s of CPU", cost.cpu_seconds <= 3)


def two_daemons(rig):
    """The load of `thousand-topics`, shared through a group."""
    cluster = rig.full_speed_broker()
    names = _create(cluster, 1000)
    with rig.store() as (store, relay), ExitStack() as stack:
        daemons = [stack.enter_context(_daemon(rig, cluster, "many-*", store, "backup")) for _ in range(2)]
        daemons[0].wait_for(lambda: all(0 < len(_logs(each)) < 600 for each in daemons), "a rebalance")
        time.sleep(rig.scaled(45))  # until their first heartbeats, each checks the other's topics
        _, _, figure, p99 = _under_load(rig, cluster, names, daemons, relay, per_second=1000, seconds=60)
        report(f"one of two, with {len(_logs(daemons[0]))} topics", f"{figure}; p99 {p99:.2f} s")
        now = [psutil.Process(each.process.pid).memory_info().rss / MIB for each in daemons]
        report("their memory", " and ".join(f"{each:.0f} MiB" for each in now))


def _logs(daemon):
    time.sleep(1)
    return json.loads(daemon.get("/status"))["logs"]
