"""The drill on real Kafka."""

import asyncio
import select
import socket
from dataclasses import replace
from pathlib import Path

import pytest

from logkeel.drill import boot, server
from logkeel.drill.installation import find_installation
from logkeel.drill.scratch import scratch_in
from logkeel.metadata.records import definitions as r
from logkeel.metadata.records.versions import ELR_VERSION
from tests.support.builders.kraft_disks import PASSWORD, back_up, draft, founding, stored
from tests.support.builders.metadata_logs import ORDERS, RICH, config, partition
from tests.support.cli import logkeel
from tests.support.kafka.admin_run import AdminRun
from tests.support.kafka.cluster import AUTHORIZER
from tests.support.machine import free_port
from tests.support.scenarios.drill import production, quick_java
from tests.support.scenarios.kraft_restore import RELEASES, Runbook

CHECKS = ["quorum", "topics", "configs", "acls", "users", "quotas", "snapshot", "faults"]
LONG = pytest.mark.long


@pytest.fixture
def listener():
    """Production. It never accepts, so that any connection stays in its queue."""
    with socket.create_server(("127.0.0.1", free_port())) as bound:
        yield bound


def was_dialled(listener):
    poll = select.poll()  # `select` takes no descriptor above 1023
    poll.register(listener, select.POLLIN)
    return bool(poll.poll(0))


def with_plugin(dist, listener):
    flags = (*dist.jvm_flags, f"-Dphones.home.to={listener.getsockname()[1]}")
    return replace(dist.with_sources(Path(__file__).with_name("PhonesHome.java")), jvm_flags=flags)


def passed_drill(store, folder, dist, *options):
    (scratch := folder / "scratch: é $x").mkdir()
    options = [*quick_java(folder, dist), "--scratch", scratch, "--json", *options]
    result = logkeel("drill", "--store", store, *options)
    report = result.json
    assert {check["name"]: check["outcome"] for check in report["kafka"]["checks"]} == dict.fromkeys(
        CHECKS, "ok"
    )
    assert report["recovery_seconds"] > report["kafka"]["boot_seconds"] > 0
    assert not list(scratch.iterdir()) and not Path("/proc", (folder / "pid").read_text().strip()).exists()
    assert PASSWORD not in result.out + result.err
    return report


@pytest.mark.parametrize(
    ("release", "dynamic"),
    [
        ("kafka_dist", True),
        pytest.param("kafka_dist", False, marks=LONG),
        pytest.param("oldest_kafka_dist", True, marks=LONG),
    ],
)
async def test_kafka_boots_and_dials_no_address_that_the_backup_names(
    release, dynamic, request, listener, tmp_path
):
    dist = with_plugin(request.getfixturevalue(release), listener)
    store = await stored(tmp_path, production(listener.getsockname()[1], dynamic=dynamic))
    assert passed_drill(store, tmp_path, dist)["kafka"]["version"] == dist.version
    assert not was_dialled(listener)


async def test_eligible_replicas_that_kafka_puts_in_another_order_are_no_difference(kafka_dist, tmp_path):
    records = (
        *founding(level=30),
        r.FeatureLevelRecord(name=ELR_VERSION, feature_level=1),
        config("min.insync.replicas", "1", "", kind=4),
        partition(ORDERS, 1, replicas=(2, 1), isr=(2, 1), leader=2),
    )
    passed_drill(await stored(tmp_path, records), tmp_path, kafka_dist)


async def booted(store, folder, dist):
    drafted = await draft(store)
    _, java, _, class_path = quick_java(folder, dist)
    installation = find_installation(home=None, class_path=class_path, java=java, heap="512m")
    with scratch_in(folder) as scratch:
        return await boot.boot(scratch, installation, drafted.plan, drafted.state, 500)


@pytest.mark.parametrize("left_in", ["plugin", pytest.param("voters", marks=LONG)])
async def test_a_kafka_that_is_not_confined_does_dial(left_in, kafka_dist, listener, tmp_path, monkeypatch):
    isolate = boot.isolate

    def leaky(state, *rest):
        isolated = isolate(state, *rest)
        if left_in == "voters":
            isolated.state.set_voters((*isolated.state.voters.voters, *state.voters.voters))
        else:
            isolated.state.put_config(state.configs_of(4, "")["metric.reporters"])
        return isolated

    monkeypatch.setattr(boot, "isolate", leaky)
    store = await stored(tmp_path, production(listener.getsockname()[1], dynamic=True))
    booting = asyncio.create_task(booted(store, tmp_path, with_plugin(kafka_dist, listener)))
    while not (booting.done() or was_dialled(listener)):
        await asyncio.sleep(0.1)
    booting.cancel()
    outcome = await asyncio.gather(booting, return_exceptions=True)
    assert was_dialled(listener), outcome


async def test_what_a_faulty_restore_loses_is_found_by_both_witnesses(kafka_dist, tmp_path, monkeypatch):
    fold = server.fold_snapshot
    monkeypatch.setattr(
        server,
        "fold_snapshot",
        lambda state, **when: fold(replace(state, acls={}, producer_ids=None), **when),
    )
    assert await back_up(tmp_path / "store", RICH) is None
    result = await booted(tmp_path / "store", tmp_path, kafka_dist)
    failed = {check.name: check.detail for check in result.checks if check.outcome == "failed"}
    assert not result.ok and list(failed) == ["acls", "snapshot"]
    assert "differs (acl, producer_ids)" in failed["snapshot"]


async def test_a_kafka_that_cannot_load_the_backup_fails_the_drill_with_its_reason(kafka_dist, tmp_path):
    future = r.FeatureLevelRecord(name="metadata.version", feature_level=99)
    store = await stored(tmp_path, (*founding(), future))
    printed = logkeel("drill", "--store", store, *quick_java(tmp_path, kafka_dist), status=1).out
    assert "Kafka exited with status" in printed and "fault" in printed
    assert "its metadata.version is level 99" in printed and "The drill FAILED" in printed


async def test_the_documented_commands_pass_on_a_recorded_cluster(kafka_dist, tmp_path):
    assert await back_up(tmp_path / "store", RICH) is None
    book = Runbook("../reference/drill.md", STORE=tmp_path / "store", KAFKA_HOME=kafka_dist.home)
    assert "No Kafka was booted" in book.next().out
    printed = book.next().out
    assert f"Kafka {kafka_dist.version} served after" in printed and "acls      all 7 match" in printed
    assert "Time to recover" in printed and not book.left


@LONG
@pytest.mark.parametrize("release", RELEASES)
async def test_a_cluster_that_was_put_through_random_changes_passes(
    release, request, cluster_factory, tmp_path
):
    dist = request.getfixturevalue(release)
    cluster = cluster_factory(dist, combined=1, brokers=1, dynamic=True, properties=AUTHORIZER)
    AdminRun(cluster, seed=6).run(1)
    cluster.close()
    assert await back_up(tmp_path / "store", cluster.node(1).metadata_log_dir) is None
    passed_drill(tmp_path / "store", tmp_path, dist)
