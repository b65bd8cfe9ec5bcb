"""From Kafka acknowledging a change to the store acknowledging its object, seen from outside."""

import http.client
import random
import time
import uuid
from bisect import bisect_right
from collections import defaultdict
from contextlib import closing
from operator import itemgetter
from urllib.parse import urlsplit

from benchmarks.rig import LATENCIES, percentile, report, with_latency
from logkeel.formats.kafka.batch import walk
from tests.support.cli import Daemon
from tests.support.kafka.controller_logs import sidecar_config
from tests.support.kafka.topic_capture import producer
from tests.support.kafka.wire import DESCRIBE_QUORUM, Connection, quota_request

CONTROLLER_FLUSH, TOPIC_FLUSH = 0.25, 1.0


class Floor:
    """The least that any backup must do: ask the leader once, and send one small PUT, signed beforehand."""

    def __init__(self, minio, relay, controller):
        self._minio, self._bucket, self._controller = minio, minio.new_bucket(), controller
        self._store = http.client.HTTPConnection(urlsplit(relay.endpoint).netloc)
        self.asks, self.puts = [], []

    def sample(self):
        place = {"Bucket": self._bucket, "Key": uuid.uuid4().hex}
        url = urlsplit(self._minio.s3.generate_presigned_url("put_object", place))
        began = time.monotonic()
        self._controller.call(DESCRIBE_QUORUM)
        asked = time.monotonic()
        self._store.request("PUT", f"{url.path}?{url.query}", bytes(700), {"Host": url.netloc})
        with self._store.getresponse() as reply:
            if reply.status != 200:
                raise SystemExit(f"the floor's PUT failed: {reply.read()}")
            reply.read()
        self.asks.append(asked - began)
        self.puts.append(time.monotonic() - asked)

    def at(self, rank):
        return percentile([ask + put for ask, put in zip(self.asks, self.puts, strict=True)], rank)

    def close(self):
        self._store.close()


def lags(relay, commits):
    """For each (log, offset, when it was acknowledged). The store can be first: its lag is then 0."""
    stored = defaultdict(list)
    for exchange in relay.exchanges:
        for log, end in exchange.stored_ends.items():
            if not stored[log] or end > stored[log][-1][0]:
                stored[log].append((end, exchange.answered_at))
    return [
        max(0, stored[log][bisect_right(stored[log], offset, key=itemgetter(0))][1] - moment)
        for log, offset, moment in commits
    ]


def in_log(node, acknowledged):
    """From client ids, in the order of their commits, to the offsets of their batches."""
    batches, batch = walk(node.metadata_log_bytes(), allow_torn_tail=True), b""
    for name, moment in acknowledged:
        while name.encode() not in batch:
            header, view = next(batches)
            batch = bytes(view)
        yield "kraft", header.base_offset, moment


def change(controller):
    name = uuid.uuid4().hex
    controller.call(quota_request(name))
    return name, time.monotonic()


def isolated_changes(rig):
    cluster, chance = rig.cluster(controllers=1), random.Random(1)
    node = cluster.node(1)
    for latency in LATENCIES:
        with (
            rig.store(latency) as (store, relay),
            Daemon(rig.new_folder(), sidecar_config(cluster, node, store)) as daemon,
            Connection(node.controller_address) as controller,
            closing(Floor(rig.minio, relay, controller)) as floor,
        ):
            daemon.wait_synced()
            acknowledged = []
            for _ in range(rig.scaled(100 if latency else 200)):
                time.sleep(chance.uniform(0.05, 0.1))
                acknowledged.append(change(controller))
                time.sleep(CONTROLLER_FLUSH)
                floor.sample()
            daemon.wait_synced()
            found = lags(relay, in_log(node, acknowledged))
        for rank, limit in ((50, 4), (99, 8)):
            lag, least = percentile(found, rank), floor.at(50)
            figure = f"{lag * 1000:.1f} ms; the floor's p50 {least * 1000:.1f} ms; {lag / least:.2f} times"
            report(with_latency(f"p{rank}", latency), figure, f"{limit} times", lag <= limit * least)


def _report_busy(label, found, flush_interval, floor, seconds):
    lag, least = percentile(found, 99), flush_interval + percentile(floor.puts, 50)
    figure = (
        f"{len(found) / seconds:.0f} a second; p50 {percentile(found, 50) * 1000:.0f} ms, "
        f"p99 {lag * 1000:.0f} ms; flush_interval and a PUT {least * 1000:.0f} ms; {lag / least:.2f} times"
    )
    report(label, figure, "1.3 times", lag <= 1.3 * least)


def _paced(rate, seconds):
    began = time.monotonic()
    for turn in range(rate * seconds):
        time.sleep(max(0, began + turn / rate - time.monotonic()))
        yield turn


def busy_logs(rig):
    # Without its linger, a controller commits 200 changes a second from one connection, each on its own.
    cluster = rig.cluster(combined=1, properties={"controller.quorum.append.linger.ms": 0})
    node, seconds = cluster.node(1), rig.scaled(20)
    for latency in LATENCIES:
        with (
            rig.store(latency) as (store, relay),
            Connection(node.controller_address) as controller,
            closing(Floor(rig.minio, relay, controller)) as floor,
        ):
            for _ in range(30):
                floor.sample()
            with Daemon(rig.new_folder(), sidecar_config(cluster, node, store)) as daemon:
                daemon.wait_synced()
                time.sleep(1)
                began = time.monotonic()
                acknowledged = [change(controller) for _ in _paced(200, seconds)]
                took = time.monotonic() - began
                daemon.wait_synced()
            found = lags(relay, in_log(node, acknowledged))
            _report_busy(with_latency("controller", latency), found, CONTROLLER_FLUSH, floor, took)

            relay.exchanges.clear()
            found = lags(relay, _write_to_a_topic(rig, cluster, store, seconds))
            _report_busy(with_latency("topic", latency), found, TOPIC_FLUSH, floor, seconds)


def _write_to_a_topic(rig, cluster, store, seconds):
    topic, client, commits = cluster.create_topic(), producer(cluster.bootstrap_servers), []
    kafka = {"bootstrap_servers": cluster.bootstrap_servers}
    with Daemon(
        rig.new_folder(),
        {"store": store, "kafka": kafka, "topics": {"include": topic, "state_topics": False}},
    ) as daemon:
        daemon.wait_synced(f"topics/{topic}")
        for _ in _paced(1000, seconds):
            client.produce(
                topic,
                bytes(1024),
                on_delivery=lambda _, sent: commits.append(
                    (f"topics/{topic}", sent.offset(), time.monotonic())
                ),
            )
            client.poll(0)
        client.flush()
        daemon.wait_synced(f"topics/{topic}")
    return commits
