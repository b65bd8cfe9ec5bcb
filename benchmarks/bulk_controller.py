"""Catching up on a long controller log of small batches, beside Kafka's own tool checking the same files."""

import time
from contextlib import suppress

from benchmarks.batches import Batches
from benchmarks.rig import LATENCIES, MIB, measure, peak_memory, report, with_latency
from logkeel.formats.kafka.batch import walk
from tests.support.cli import Daemon
from tests.support.kafka.controller_logs import sidecar_config

KEEP_ALL = {
    "metadata.max.retention.bytes": -1,
    "metadata.max.retention.ms": -1,
    "metadata.log.max.record.bytes.between.snapshots": 2**40,
}


def _lengthen(cluster, mebibytes):
    """Append to a stopped controller's log, and let Kafka recover, index and replay it."""
    node = cluster.node(1)
    node.kill()
    (log,) = node.metadata_partition_dir.glob("*.log")
    whole = [(header, bytes(batch)) for header, batch in walk(log.read_bytes(), allow_torn_tail=True)]
    last, now = whole[-1][0], int(time.time() * 1000)
    batches = Batches(last.end_offset, last.leader_epoch)
    with log.open("wb") as file:
        file.writelines(batch for _, batch in whole)
        while file.tell() < mebibytes * MIB:
            file.write(batches.change(now) + b"".join(batches.noop(now + step) for step in range(99)))
    cluster.start()
    cluster.change_metadata()
    return log, batches.offset


def long_controller_log(rig):
    for mebibytes in (rig.scaled(25.6), rig.scaled(256)):
        cluster = rig.cluster(controllers=1, properties=KEEP_ALL)
        log, end = _lengthen(cluster, mebibytes)
        # With the JVM's defaults: the flags that make test servers start quickly would slow it down.
        tool = ["java", "-cp", rig.dist.class_path, "org.apache.kafka.tools.DumpLogSegments", "--files", log]
        baseline = measure(tool)
        for latency in LATENCIES:
            with rig.store(latency) as (store, _):
                daemon = Daemon(rig.new_folder(), sidecar_config(cluster, cluster.node(1), store))
                began, slowest, durable = time.monotonic(), 0, 0
                with daemon:
                    while durable < end:
                        time.sleep(0.1)
                        asked = time.monotonic()
                        daemon.get("/metrics")
                        slowest = max(slowest, time.monotonic() - asked)
                        with suppress(TypeError):
                            durable = int(daemon.metric("durable_offset"))
                    took, peak = time.monotonic() - began, peak_memory(daemon.process.pid)
            figure = (
                f"{took:.1f} s, peak {peak:.0f} MiB, /metrics within {slowest * 1000:.0f} ms; "
                f"DumpLogSegments {baseline.seconds:.1f} s; {baseline.seconds / took:.2f} times as fast"
            )
            label = with_latency(f"{mebibytes} MiB in {end:,} batches", latency)
            report(label, figure, "as fast, 200 ms", took <= baseline.seconds and slowest <= 0.2)
        cluster.close()
