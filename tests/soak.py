"""Three daemons beside a real cluster, under load and random faults, and then a drill.

python -m tests.soak [--minutes 30] [--seed 1]
"""

import argparse
import base64
import itertools
import json
import os
import random
import signal
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import psutil

from tests.support.cli import Daemon, logkeel
from tests.support.fault_proxy import FaultProxy
from tests.support.kafka.cluster import Cluster
from tests.support.kafka.controller_logs import sidecar_config
from tests.support.kafka.dist import NEWEST
from tests.support.kafka.topic_capture import producer
from tests.support.kafka.warmup import kafka_distribution
from tests.support.stores.servers import Minio

KEYS = 500
MOST_GROWTH = 1.1
"""Of the median memory, from the run's middle third to its last."""
SNAPSHOT_OFTEN = {"metadata.log.max.snapshot.interval.ms": 60_000}


class Writes(threading.Thread):
    """Counts up on each key of a compacted topic. `acknowledged` has the last value that Kafka took."""

    def __init__(self, servers, topic):
        super().__init__(daemon=True)
        self.acknowledged, self.stopping = {}, threading.Event()
        self._client, self._topic = producer(servers, **{"enable.idempotence": True}), topic

    def run(self):
        def note(error, sent):
            if not error:
                self.acknowledged[sent.key()] = sent.value()

        counts = itertools.count()
        while not self.stopping.wait(0.05):
            for count in itertools.islice(counts, 5):
                self._client.produce(self._topic, b"%0200d" % count, b"%d" % (count % KEYS), on_delivery=note)
            self._client.poll(0)
        self._client.flush()


def faults(cluster, proxy, daemons, chance):
    """Each returns its cure. The first daemon is never killed, so that its memory has time to grow."""

    def store(inject):
        def begin():
            inject()
            return proxy.heal

        return begin

    def kill_a_daemon():
        daemon = chance.choice(daemons[1:])
        daemon.kill()
        return daemon.start

    def pause_a_daemon():
        process = chance.choice(daemons).process
        process.send_signal(signal.SIGSTOP)
        return lambda: process.send_signal(signal.SIGCONT)

    def kill_the_leader():
        cluster.leader().kill()
        return cluster.start

    def pause_a_node():
        node = chance.choice(cluster.nodes)
        node.pause()
        return node.resume

    return {
        **{fault.__name__: fault for fault in (kill_a_daemon, pause_a_daemon, kill_the_leader, pause_a_node)},
        **{
            f"store_{inject.__name__}": store(inject)
            for inject in (
                *(proxy.freeze, proxy.refuse, proxy.fail, proxy.throttle),
                *(proxy.lose_replies, proxy.cut_replies, proxy.refuse_deletes),
            )
        },
    }


def storm(minutes, choices, witness, chance):
    """Returns the witness's memory over time, in MiB."""
    end, memory, seen = time.monotonic() + 60 * minutes, [], Counter()
    while time.monotonic() < end:
        name = chance.choice(sorted(choices))
        cure = choices[name]()
        time.sleep(chance.uniform(1, 15))
        cure()
        time.sleep(chance.uniform(5, 15))
        seen[name] += 1
        memory.append(psutil.Process(witness.process.pid).memory_info().rss / 2**20)
        print(f"{time.strftime('%T')} {name}: {memory[-1]:.0f} MiB", flush=True)
    print(f"{seen.total()} faults: {dict(seen)}")
    return memory


def last_values(topic, options):
    lines = logkeel("export", f"topics/{topic}", "--format", "jsonl", "--to", "-", *options).out.splitlines()
    return {record["key"].encode(): record["value"].encode() for record in map(json.loads, lines)}


def soak(stack, minutes, chance):
    folder, dist = Path(stack.enter_context(tempfile.TemporaryDirectory())), kafka_distribution(NEWEST)
    cluster = stack.enter_context(Cluster(dist, folder / "kafka", combined=3, properties=SNAPSHOT_OFTEN))
    minio = stack.enter_context(Minio(folder / "minio"))
    proxy = stack.enter_context(FaultProxy(minio.endpoint))
    topic = cluster.create_topic(partitions=4, replication_factor=3, config={"cleanup.policy": "compact"})
    (folder / "key").write_bytes(base64.b64encode(os.urandom(32)))
    sections = {
        "kafka": {"bootstrap_servers": cluster.bootstrap_servers},
        "topics": {"include": [topic]},
        "encryption": {"key_files": [folder / "key"]},
        "archive": {"consolidate_interval": "20s", "grace": "20s"},
        "retention": {"keep": "3m"},
        "verification": {"interval": "2m"},
    }
    store = minio.store_config() | {"endpoint": proxy.endpoint}
    daemons = [
        stack.enter_context(
            Daemon(folder / f"daemon-{node.id}", sidecar_config(cluster, node, store, **sections))
        )
        for node in cluster.nodes
    ]
    writes = Writes(cluster.bootstrap_servers, topic)
    writes.start()
    with cluster.churn(0.5) as churn:
        memory = storm(minutes, faults(cluster, proxy, daemons, chance), daemons[0], chance)
    writes.stopping.set()
    writes.join()
    for daemon in daemons:
        daemon.wait_synced()
        daemon.wait_synced(f"topics/{topic}")

    options, third = ["--config", daemons[0].config], len(memory) // 3
    middle, last = statistics.median(memory[third : 2 * third]), statistics.median(memory[2 * third :])
    shown, values = logkeel("show", "--json", *options).out, last_values(topic, options)
    timelines = [log["timelines"] for log in logkeel("status", "--json", *options).json["logs"]]
    verify = logkeel("verify", *options, status=None)
    drill = logkeel("drill", "--class-path", dist.class_path, *options, status=None)
    print(verify.out, verify.err, drill.out, drill.err, sep="\n")
    return {
        f"memory is flat: {middle:.0f} MiB, then {last:.0f} MiB": last <= MOST_GROWTH * middle,
        f"all {len(churn.acknowledged)} acknowledged changes are stored": all(
            name in shown for name in churn.acknowledged
        ),
        f"all {len(writes.acknowledged)} keys have their last value": all(
            values.get(key, b"") >= value for key, value in writes.acknowledged.items()
        ),
        "each log has one timeline and no gap": all(len(t) == 1 and not t[0]["gaps"] for t in timelines),
        "retention pruned each log": all(t[0]["restorable"][0]["start"] > 0 for t in timelines),
        "no daemon met an unexpected error": not any(d.metric("errors_total", cause="other") for d in daemons)
        and not any("Traceback" in daemon.log_file.read_text() for daemon in daemons),
        "verify passes": verify.status == 0,
        "the drill passes": drill.status == 0,
    }


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=30, help="at least 10, for retention to show")
    parser.add_argument("--seed", type=int, default=1, help="chooses the faults")
    options = parser.parse_args()
    with ExitStack() as stack:
        findings = soak(stack, options.minutes, random.Random(options.seed))
    for finding, holds in findings.items():
        print(f"{'ok    ' if holds else 'FAILED'} {finding}")
    return 0 if all(findings.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
