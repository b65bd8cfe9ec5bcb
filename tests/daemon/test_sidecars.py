"""Real daemons beside real controllers, while any of them and the store fail."""

import random
import time

import pytest

from tests.support.cli import logkeel
from tests.support.kafka.controller_logs import end_of, exported_log, sidecar_config
from tests.support.machine import wait_until

BUSY_UPKEEP = {"consolidate_interval": "300ms", "grace": "200ms", "segment_size": "8KiB"}


def only_writer(daemons):
    """The daemon that uploads, once a stretch of parts has come from it alone."""

    def puts():
        return [daemon.metric("store_requests_total", operation="put") for daemon in daemons]

    def alone():
        before = puts()
        wait_until(lambda: sum(puts()) >= sum(before) + 6, "more parts", interval=0.5)
        writers = [daemon for daemon, old, new in zip(daemons, before, puts(), strict=True) if new > old]
        standbys = sum(daemon.metric("standby") for daemon in daemons)
        return len(writers) == 1 and standbys == len(daemons) - 1 and writers[0]

    return wait_until(alone, "one daemon to upload alone")


@pytest.mark.parametrize("release", ["kafka_dist", pytest.param("oldest_kafka_dist", marks=pytest.mark.long)])
def test_three_sidecars_store_the_committed_log_once_through_elections_and_takeovers(
    request, release, cluster_factory, minio, daemon_factory
):
    cluster, store = cluster_factory(request.getfixturevalue(release), controllers=3), minio.store_config()
    daemons = [daemon_factory(sidecar_config(cluster, node, store)) for node in cluster.controllers]
    with cluster.churn(0.15) as churn:
        first = only_writer(daemons)
        first.kill()
        only_writer([daemon for daemon in daemons if daemon is not first])
        first.start()
        for _ in range(2):
            cluster.leader().kill()
            cluster.change_metadata()
            cluster.start()
        only_writer(daemons)
    for daemon in daemons:
        daemon.wait_synced()
    assert [daemon.terminate() for daemon in daemons] == [0, 0, 0]

    committed = cluster.node(cluster.wait_caught_up().leader_id).metadata_log_bytes()
    exported = exported_log("--config", first.config)
    assert exported == committed[: len(exported)]
    assert churn.acknowledged and all(name.encode() in exported for name in churn.acknowledged)
    ((timeline,),) = (
        log["timelines"] for log in logkeel("status", "--json", "--config", first.config).json["logs"]
    )
    assert (timeline["gaps"], timeline["missing"]) == ([], [])


@pytest.mark.parametrize(
    "bucket_server",
    ["minio", *(pytest.param(name, marks=pytest.mark.long) for name in ("fake_gcs", "azurite"))],
    indirect=True,
)
def test_nothing_reported_durable_is_lost_to_kills_and_a_faulty_store(
    request, cluster_factory, bucket_server, fault_proxy, daemon_factory
):
    cluster, store = cluster_factory(controllers=1), bucket_server.store_config()
    proxy, chance = fault_proxy(bucket_server.endpoint), random.Random(7)
    faulty = store | {"endpoint": proxy.endpoint, "timeout": "1s"}
    daemon = daemon_factory(sidecar_config(cluster, cluster.node(1), faulty, archive=BUSY_UPKEEP))
    direct = ["--config", daemon.config, "--endpoint", bucket_server.endpoint]
    faults = [
        lambda: proxy.lose_replies(kinds=("put", "delete"), times=3),
        lambda: proxy.fail(times=6),
        lambda: proxy.hang(kinds=("put",), times=1),
        lambda: proxy.cut_replies(kinds=("get", "list"), times=3),
        proxy.freeze,
    ]

    def durable():
        return daemon.metric("durable_offset") or 0

    def kill_at_next(kind):
        """The request is carried out, and its sender never learns of it."""
        process = daemon.process

        async def act(sent):
            await proxy.forward(sent)
            process.kill()

        proxy.inject(act, kinds=(kind,), times=1, when=lambda sent: kind == "delete" or is_segment(sent))
        process.wait(120)

    def is_segment(sent):
        return ".segment" in sent.target or b".segment" in sent.body[:1000]

    with cluster.churn(0.02) as churn:
        reported = 0
        for turn in range(20 if request.config.getoption("--long") else len(faults)):
            daemon.wait_for(lambda reported=reported: durable() > reported, "progress")
            faults[turn % len(faults)]()
            time.sleep(chance.uniform(0.2, 1.2))
            reported = durable()
            if turn % 2:  # it must recover without the restart too
                proxy.heal()
                daemon.wait_synced()
                reported = durable()
                kill_at_next(("put", "delete", "get")[turn // 2 % 3])
            daemon.kill()
            assert end_of(exported_log(*direct)) >= reported
            proxy.heal()
            daemon.start()
        daemon.wait_for(lambda: "wrote a segment" in (event["event"] for event in daemon.events()), "a merge")
    daemon.wait_synced()
    assert daemon.terminate() == 0

    exported = exported_log(*direct)
    assert exported == cluster.node(1).metadata_log_bytes()[: len(exported)]
    assert all(name.encode() in exported for name in churn.acknowledged)
    logkeel("verify", *direct)
