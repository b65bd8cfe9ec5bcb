"""Time and peak memory of `restore kraft` for a large cluster, and whether Kafka loads the result.

python -m benchmarks.restore_kraft [--partitions 200000] [--no-kafka]

The worst case is measured: the backup has no snapshot, so the whole log is replayed, and no broker is
salvaged, so every partition is edited. It fails if a restore takes 30 s or 1 GiB.
"""

import argparse
import multiprocessing
import os
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.metadata import BROKERS, as_log, large_cluster
from logkeel.formats.kraft_files import PARTITION_FOLDER, segment_name
from logkeel.metadata import records as r
from logkeel.metadata.ids import id_text
from tests.metadata.logs import broker
from tests.support.cli import COMMAND, back_up_files
from tests.support.kafka_cluster import Cluster
from tests.support.kafka_dist import NEWEST
from tests.support.kafka_warmup import kafka_distribution

CLUSTER_ID = id_text(b"benchmark-16byte")
VOTER = 1000
MOST_SECONDS, MOST_MIB = 30, 1024


def groups(partitions):
    cluster = large_cluster(partitions)
    next(cluster)
    yield [(r.FeatureLevelRecord(name="metadata.version", feature_level=30), 0)]
    for node in range(BROKERS):
        yield [(broker(node, fenced=False, log_dirs=(id_text((100 + node).to_bytes(16)),)), 3)]
    yield from cluster


def write_source(folder, partitions):
    (folder / PARTITION_FOLDER).mkdir(parents=True)
    (folder / PARTITION_FOLDER / segment_name(0)).write_bytes(as_log(groups(partitions)))
    (folder / "meta.properties").write_text(f"version=1\ncluster.id={CLUSTER_ID}\nnode.id={VOTER}\n")


def measured(label, *arguments):
    """Whether the command kept within the limits."""
    start = time.monotonic()
    process = subprocess.Popen([*COMMAND, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"{label} failed")
    seconds, mib = time.monotonic() - start, usage.ru_maxrss / 1024
    print(
        f"{label:<30}{seconds:7.1f} s{usage.ru_utime + usage.ru_stime:7.1f} s of CPU{mib:7.0f} MiB",
        flush=True,
    )
    return seconds < MOST_SECONDS and mib < MOST_MIB


def boot(root, restored, partitions):
    cluster = Cluster(kafka_distribution(NEWEST), root, controllers=[VOTER], cluster_id=CLUSTER_ID)
    node = cluster.node(VOTER)
    node.heap = "1g"
    node.use_log_dirs(restored)
    start = time.monotonic()
    with cluster:
        cluster.change_metadata()
        seconds = time.monotonic() - start
    loaded = node.log_text().count("Replayed PartitionRecord for new partition")
    print(f"Kafka {NEWEST} loaded {loaded} partitions and committed a change in {seconds:.1f} s")
    return loaded == partitions


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--partitions", type=int, default=200_000, help="a multiple of 20")
    parser.add_argument("--no-kafka", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        # In a process of its own, since a child's peak memory starts at its parent's.
        writer = multiprocessing.Process(target=write_source, args=(root / "source", arguments.partitions))
        writer.start()
        writer.join()
        back_up_files(root / "source", root / "store")
        restore = ["restore", "kraft", "--store", root / "store", "--plan", root / "plan", "--yes"]
        restore += ["--voter", VOTER, "--node-id", VOTER, "--to"]
        print(f"{arguments.partitions} partitions, 3 replicas each, {BROKERS} brokers")
        good = measured("making the plan and writing", *restore, root / "first")
        good &= measured("following the plan", *restore, root / "second")
        if not arguments.no_kafka and not boot(root / "kafka", root / "second", arguments.partitions):
            raise SystemExit("Kafka did not load every partition")
    if not good:
        raise SystemExit(f"a restore took {MOST_SECONDS} s or {MOST_MIB} MiB")


if __name__ == "__main__":
    main()
