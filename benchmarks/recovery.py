"""What the pre-start step adds to a start, and `recover` to a cold start."""

import statistics
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

from benchmarks.rig import report
from tests.support.cli import Daemon
from tests.support.machine import wait_until
from tests.support.scenarios.kraft_restore import produce, sidecar
from tests.support.scenarios.recovery import Launcher

EAGER = {
    "reconnect.backoff.max.ms": 100,
    "retry.backoff.max.ms": 100,
    "topic.metadata.refresh.interval.ms": 200,
}


def recovery(rig):
    cluster, store = rig.cluster(controllers=3, brokers=2), rig.new_folder()
    cluster.create_topic("orders", 1, 2, {"min.insync.replicas": 2})
    produce(cluster, "orders", [b"before"])
    _intact_start(cluster.nodes[0], store, rig.scaled(20))
    colds, recoveries = [], []
    with closing(Launcher(cluster, store, rig.new_folder())) as launcher:
        for _ in range(rig.scaled(3)):
            launcher.stop(cluster.nodes)
            began = time.monotonic()
            cluster.start(wait=False)
            produce(cluster, "orders", [b"cold"], **EAGER)
            colds.append(time.monotonic() - began)

            with Daemon(rig.new_folder(), sidecar(cluster.leader(), store)) as daemon:
                daemon.wait_synced()
            launcher.stop(cluster.brokers)
            launcher.wipe(cluster.controllers)
            launcher.launch(cluster.controllers)
            launcher.wait_for(cluster.controllers, "no_quorum")
            operator = launcher.recover("--without-reports").says("Carry out this plan?")
            began = time.monotonic()
            operator.answer("y\n")
            # As in the cold start, every server's own start is inside the time.
            for broker in cluster.brokers:
                broker.start()
            produce(cluster, "orders", [b"recovered"], **EAGER)
            recoveries.append(time.monotonic() - began)
            operator.result()
            wait_until(cluster.try_quorum, "a leader")
    cold, recovered = statistics.median(colds), statistics.median(recoveries)
    figure = f"{recovered:.1f} s; a cold start {cold:.1f} s; {recovered / cold:.2f} times"
    report("confirmation to the first acknowledged write", figure, "10 s more", recovered <= cold + 10)


def _intact_start(node, store, rounds):
    script = Path(sys.executable).with_name("logkeel")
    commands = (
        [sys.executable, "-c", "pass"],
        [script, "prestart", "--store", store, "--server-properties", node.write_config()],
    )

    def seconds(command):
        began = time.monotonic()
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        return time.monotonic() - began

    bare, intact = map(
        statistics.median, zip(*([*map(seconds, commands)] for _ in range(rounds)), strict=True)
    )
    figure = f"{intact * 1000:.0f} ms; python -c pass {bare * 1000:.0f} ms; {intact / bare:.1f} times"
    report("prestart with an intact directory", figure, "300 ms", intact < 0.3)
