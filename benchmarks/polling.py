"""What it costs to poll a cluster with many topics."""

import time

from confluent_kafka.admin import NewTopic

from benchmarks.rig import cpu_seconds, peak_memory, report
from tests.support.cli import Daemon
from tests.support.kafka.admin import alter_config, results

_INTERVAL = 10


def _share(pids, rounds, work):
    """Of a core, for each process, over whole intervals."""
    began, before = time.monotonic(), list(map(cpu_seconds, pids))
    for number in range(rounds):
        work(number)
        time.sleep(max(0, began + (number + 1) * _INTERVAL - time.monotonic()))
    took = time.monotonic() - began
    return [(cpu_seconds(pid) - used) / took for pid, used in zip(pids, before, strict=True)]


def many_definitions(rig):
    cluster = rig.full_speed_broker()
    names, rounds = [f"polled-{index}" for index in range(rig.scaled(5000))], rig.scaled(6)

    def topic(index):
        config = {"retention.ms": str(10**9 + index), "segment.bytes": str(2**27 + index)}
        config |= {"cleanup.policy": "compact"} if index % 2 else {}
        return NewTopic(names[index], 1 + index % 2, 1, config=config)

    for start in range(0, len(names), 500):
        some = [topic(index) for index in range(start, min(start + 500, len(names)))]
        results(cluster.admin().create_topics(some, operation_timeout=300, request_timeout=300))
    cluster.wait_applied()
    config = {
        "store": rig.minio.store_config(),
        "kafka": {"bootstrap_servers": cluster.bootstrap_servers},
        "verification": {"interval": 0},
    }
    broker = cluster.node(1).pid

    def idle(_):
        pass

    def change(number):
        alter_config(cluster, "topic", names[0], "retention.ms", str(number + 1))

    with Daemon(rig.new_folder(), config | {"topics": False}) as daemon:
        daemon.wait_synced("metadata")
        for label, work in (("idle", idle), ("a change in every poll", change)):
            own, its = _share((daemon.process.pid, broker), rounds, work)
            figure = f"{own:.1%} of a core; the broker takes {its:.1%}"
            report(f"{len(names)} topics, {label}", figure, "under 10%", own < 0.1)
        report("peak memory", f"{peak_memory(daemon.process.pid):.0f} MiB")
    report("the broker without polling", f"{_share([broker], rounds, idle)[0]:.1%} of a core")
    with Daemon(rig.new_folder(), config) as daemon:
        for _ in range(2):
            daemon.wait_synced("metadata")
        (own,) = _share([daemon.process.pid], rounds, idle)
        report("idle, with the search for state topics", f"{own:.1%} of a core")
