"""Three real controllers with a daemon each: what they cost when idle, and how soon one takes over."""

import time
from contextlib import ExitStack

import psutil

from benchmarks.lag import in_log, lags
from benchmarks.rig import MIB, cpu_seconds, report
from tests.support.cli import Daemon
from tests.support.kafka.controller_logs import sidecar_config
from tests.support.machine import wait_until


def three_sidecars(rig):
    cluster = rig.cluster(controllers=3)
    with rig.store() as (store, relay), ExitStack() as stack:
        daemons = [
            stack.enter_context(Daemon(rig.new_folder(), sidecar_config(cluster, node, store)))
            for node in cluster.controllers
        ]
        _settle(cluster, daemons)
        _verification(daemons, relay)  # first, so that the memory includes what it loads
        _idle(daemons, rig.scaled(60))

        takeovers = []
        for _ in range(rig.scaled(5)):
            writer = _settle(cluster, daemons)
            writer.kill()
            acknowledged = [(cluster.change_metadata(), time.monotonic())]
            for daemon in daemons:
                if daemon is not writer:
                    daemon.wait_synced()
            takeovers += lags(relay, in_log(cluster.leader(), acknowledged))
            writer.start()
        figure = f"at most {max(takeovers):.2f} s in {len(takeovers)} kills of the writer"
        report("a change is durable after a takeover", figure, "5 s", max(takeovers) < 5)


def _settle(cluster, daemons):
    """Returns the writer."""

    def writers():
        return [daemon for daemon in daemons if not daemon.metric("standby")]

    with cluster.churn(0.2):
        wait_until(lambda: len(writers()) == 1, "two daemons to stand by")
    for daemon in daemons:
        daemon.wait_synced()
    return writers()[0]


def _verification(daemons, relay):
    def verified():
        return [daemon.metric("last_verified_timestamp_seconds") for daemon in daemons]

    if any(verified()):
        raise SystemExit("the sidecars took so long to settle that one has verified already")
    before = len(relay.exchanges)
    wait_until(lambda: all(verified()), "a verification by each")
    seen = relay.exchanges[before:]
    billed = sum(exchange.method == "PUT" or "list-type" in exchange.target for exchange in seen)
    report("a scheduled verification by each of the three", f"{billed} PUT and LIST")


def _idle(daemons, seconds):
    pids = [daemon.process.pid for daemon in daemons]
    before, began = [cpu_seconds(pid) for pid in pids], time.monotonic()
    while (left := began + seconds - time.monotonic()) > 0:
        time.sleep(min(left, 15))
        for daemon in daemons:
            daemon.get("/metrics")
    share = max(cpu_seconds(pid) - old for pid, old in zip(pids, before, strict=True)) / seconds
    memory = max(psutil.Process(pid).memory_info().rss for pid in pids) / MIB
    report("idle and scraped every 15 s, the busiest", f"{share:.2%} of a core", "1%", share < 0.01)
    report("idle, the largest", f"{memory:.0f} MiB", "110 MiB", memory < 110)
