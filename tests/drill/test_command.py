"""`logkeel drill` with no Kafka, or with a shell script in its place."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from logkeel.base.progress_bar import NoProgressBar
from logkeel.drill.installation import find_installation
from logkeel.drill.run_drill import Drill, run_drill
from logkeel.errors import UsageError
from logkeel.metadata.records import definitions as r
from logkeel.restore.kraft.plan import Request
from tests.support.builders import kraft_disks
from tests.support.builders.kraft_disks import LATE_TOPIC, PASSWORD, founding, stored
from tests.support.builders.metadata_logs import an_id
from tests.support.cli import COMMAND, logkeel
from tests.support.kafka.topic_capture import capture_config, catch_up
from tests.support.machine import wait_until
from tests.support.redpanda import backup
from tests.support.redpanda.node import Node
from tests.support.scenarios.drill import stand_in
from tests.support.scenarios.kraft_restore import produce

BASE = founding(11, 12, 13)


async def drilled(store, **request):
    drill = Drill(request=Request(**request), installation=None, scratch=store.parent, timeout=1)
    return await run_drill(kraft_disks.opened(store), drill, NoProgressBar())


def runs(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


async def test_every_log_is_tried_and_one_that_is_damaged_fails_the_drill(shared_kafka, tmp_path):
    store, topic = await stored(tmp_path, BASE), shared_kafka.create_topic(partitions=2)
    produce(shared_kafka, topic, [b"a", b"b", b"c"], **{"compression.type": "zstd"})
    assert not await catch_up(capture_config(shared_kafka.bootstrap_servers, store, [topic]))
    assert await backup.back_up_once(store, Node(tmp_path / "redpanda").found().path) is None
    before = kraft_disks.tree(tmp_path)

    report = await drilled(store)
    assert report.ok and report.kafka is None and kraft_disks.tree(tmp_path) == before
    assert {each.log: each.detail.split(" before")[0] for each in report.logs} == {
        "kraft": "voter 11, 12, 13",
        "redpanda": "node 0",
        f"topics/{topic}": "3 record(s) in 2 partition(s) read through",
    }

    for log in (each.log for each in report.logs):
        for path in kraft_disks.objects(store / log):
            kraft_disks.spoil(path)
        assert {each.log: each.outcome for each in (await drilled(store)).logs}[log] == "failed"
    damaged = logkeel("drill", "--store", store, "--json", status=1).json
    assert (damaged["ok"], damaged["recovery_seconds"]) == (False, None)


async def test_a_topic_whose_last_object_is_emptied_fails_the_drill(shared_kafka, tmp_path):
    store, topic = tmp_path / "store", shared_kafka.create_topic()
    for value in (b"first", b"last"):
        produce(shared_kafka, topic, [value])
        assert not await catch_up(capture_config(shared_kafka.bootstrap_servers, store, [topic]))
    for path in kraft_disks.objects(store, f"*_{2:020}_*"):
        path.write_bytes(b"")
    assert not (await drilled(store)).ok


async def test_a_poison_record_fails_the_drill_and_its_repair_can_be_rehearsed(tmp_path):
    store = await stored(tmp_path, (*BASE, r.PartitionChangeRecord(partition_id=0, topic_id=an_id(666))))
    (result,) = (await drilled(store)).logs
    assert result.outcome == "failed" and "--drop-offset 7" in result.detail
    assert (await drilled(store, drop_offsets=(7,))).ok


async def test_a_gap_in_the_controller_log_fails_the_drill_and_is_a_warning_once_accepted(tmp_path):
    await stored(tmp_path, BASE)
    store = await stored(tmp_path, (*BASE, *LATE_TOPIC, r.NoOpRecord()), start=9, gap=True)
    assert not (await drilled(store)).ok
    logkeel("accept-gaps", "--store", store, "--yes")
    report = await drilled(store)
    assert report.ok and report.logs[0].outcome == "warning"
    assert "lacks offsets 7 to 8" in report.logs[0].warnings[0]


async def test_the_newest_timeline_is_drilled_and_no_older_one_stands_in_for_it(tmp_path):
    await stored(tmp_path, BASE)
    store = await stored(tmp_path, BASE, cluster=an_id(2))
    assert [(await drilled(store, timeline=n)).logs[0].timeline for n in (None, 1)] == [2, 1]
    with pytest.raises(UsageError, match="no readable timeline 3"):
        await drilled(store, timeline=3)
    for path in (store / "kraft" / "000002").rglob("*.*"):
        path.write_bytes(b"ruined")
    assert "newest timeline of kraft is unreadable" in (await drilled(store)).logs[0].detail


def test_an_empty_store_does_not_pass(tmp_path):
    assert "holds no backup" in logkeel("drill", "--store", tmp_path, status=1).err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"home": Path(__file__).parent}, "holds no libs/kafka_2"),
        ({"class_path": ""}, "names no jar"),
        ({"class_path": "/absent/libs/*"}, "names no jar"),
        ({"class_path": "/absent/kafka.jar"}, "missing or unreadable"),
        ({"class_path": __file__, "heap": "lots"}, "is not a size"),
        ({"class_path": __file__, "java": Path("/absent/java")}, "there is no program /absent/java"),
    ],
)
def test_a_wrong_installation_is_named(options, message):
    with pytest.raises(UsageError, match=message):
        find_installation(**{"home": None, "class_path": None, "java": None, "heap": "1g"} | options)


async def test_kafka_gets_no_credentials_and_its_last_words_show_no_secret(tmp_path):
    options = stand_in(tmp_path, f'env > "$OUT/env"; echo "ERROR bad value {PASSWORD}"; exit 3')
    env = {"JAVA_TOOL_OPTIONS": "-javaagent:apm.jar"}
    printed = logkeel("drill", "--store", await stored(tmp_path, BASE), *options, env=env, status=1).out
    assert "exited with status 3" in printed and "ERROR bad value [hidden]" in printed
    inherited = (tmp_path / "env").read_text()
    assert "PATH=" in inherited and "AWS_" not in inherited and "JAVA_TOOL_OPTIONS" not in inherited


async def test_a_kafka_that_hangs_fails_the_drill_at_the_timeout(tmp_path):
    options = [*stand_in(tmp_path, "exec sleep 600"), "--timeout", "200ms"]
    printed = logkeel("drill", "--store", await stored(tmp_path, BASE), *options, status=1).out
    assert "did not serve within 0.2 s" in printed


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGKILL, -9)])
async def test_a_drill_that_is_killed_leaves_no_process_and_no_file(number, status, tmp_path):
    store, scratch, pid_file = await stored(tmp_path, BASE), tmp_path / "scratch", tmp_path / "pid"
    scratch.mkdir()
    options = stand_in(tmp_path, 'sleep 600 & echo $! > "$OUT/new"; mv "$OUT/new" "$OUT/pid"; wait')
    command = [*COMMAND, "drill", "--store", store, *options]
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(scratch)}) as drill:
        try:
            wait_until(pid_file.exists, "the stand-in to start", 300)
            (folder,) = scratch.iterdir()
            assert folder.stat().st_mode & 0o777 == 0o700 and len(list(folder.rglob("*.checkpoint"))) == 4
        finally:
            drill.send_signal(number)
    assert drill.returncode == status
    assert number == signal.SIGKILL or not folder.exists()
    wait_until(lambda: not folder.exists() and not runs(pid_file.read_text().strip()), "the clean-up")
