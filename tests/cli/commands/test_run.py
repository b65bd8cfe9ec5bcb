import os
import shutil
import subprocess
from unittest import mock

import pytest

from logkeel.formats.kafka.batch import walk
from logkeel.sources.topics.discovery import Discovery
from tests.support import cli
from tests.support.builders.backups import run
from tests.support.builders.metadata_logs import RICH, directory, every_directory, log_of
from tests.support.cli import back_up_files, logkeel, write_config
from tests.support.kafka.controller_logs import end_of, exported_log, sidecar_config
from tests.support.machine import free_port, unavailable


def checkpoints(folder):
    return {path.name: path.read_bytes() for path in folder.rglob("0*.checkpoint")}


def one_line(result):
    (line,) = result.err.splitlines()
    return line


@every_directory
def test_a_directory_that_kafka_wrote_exports_with_the_same_bytes(name, tmp_path):
    source = directory(name)
    back_up_files(source, tmp_path / "store")
    run("export", "kraft", "--to", tmp_path / "export", "--store", tmp_path / "store")
    assert log_of(tmp_path / "export") == log_of(source)
    assert checkpoints(tmp_path / "export") == checkpoints(source)
    run("verify", "--store", tmp_path / "store")


def test_every_kind_of_store_gives_the_log_back_and_a_second_run_adds_nothing(store_config, tmp_path):
    config = write_config(
        tmp_path / "config.yaml", {"store": store_config, "kraft": {"metadata_log_dir": RICH}}
    )
    objects = []
    for _ in range(2):
        logkeel("run", "--once", "--assume-committed", "--config", config)
        ((timeline,),) = (log["timelines"] for log in run("status", "--json", "-c", config).json["logs"])
        objects.append([timeline[key] for key in ("parts", "segments", "snapshots", "stored_bytes")])
    assert objects[0] == objects[1]
    assert exported_log("--config", config) == log_of(RICH)


def test_plain_zstd_turns_a_segment_into_a_file_that_kafka_reads(any_kafka_dist, tmp_path):
    zstd = shutil.which("zstd") or unavailable("zstd", "install it")
    back_up_files(RICH, tmp_path / "store")
    (segment,) = (tmp_path / "store").rglob("*.segment")
    log = tmp_path / f"{0:020}.log"
    subprocess.run([zstd, "-dq", segment, "-o", log], check=True)
    dump = any_kafka_dist.dump_log(log)
    assert dump.count("isvalid: true") == 174
    assert '"name":"audit"' in dump


def test_once_stores_what_a_live_quorum_has_committed(shared_kafka, tmp_path):
    name, node = shared_kafka.change_metadata(), shared_kafka.node(1)
    options = ["--metadata-log-dir", node.metadata_log_dir, "--store", tmp_path / "store"]
    logkeel("run", "--once", "--bootstrap-servers", shared_kafka.bootstrap_servers, *options)
    exported = exported_log("--store", tmp_path / "store")
    assert name.encode() in exported
    assert exported == node.metadata_log_bytes()[: len(exported)]


def test_sigterm_flushes_what_was_waiting_and_exits_0(shared_kafka, daemon_factory, store_config):
    config = sidecar_config(shared_kafka, shared_kafka.node(1), store_config)
    config["kraft"]["flush_interval"] = "1h"
    daemon = daemon_factory(config)
    daemon.wait_for(lambda: daemon.metric("durable_offset"), "the only part of this hour")
    name, end = shared_kafka.change_metadata(), shared_kafka.quorum().high_watermark
    daemon.wait_for(lambda: daemon.metric("committed_offset") >= end, "the change to be seen")
    assert daemon.metric("durability_lag_offsets") > 0

    assert daemon.terminate() == 0
    assert name.encode() in exported_log("--config", daemon.config)


def test_a_daemon_that_starts_before_kafka_waits_for_it(cluster_factory, daemon_factory, tmp_path):
    cluster = cluster_factory(controllers=1, start=False)
    daemon = daemon_factory(sidecar_config(cluster, cluster.node(1), {"url": tmp_path / "store"}))
    daemon.wait_for(lambda: (daemon.metric("errors_total", cause="source") or 0) > 2, "several attempts")
    assert daemon.get("/healthz") == "ok\n"
    assert sum("yet to format" in event["event"] for event in daemon.events()) == 1
    cluster.start()
    daemon.wait_synced()
    assert daemon.metric("timeline") == 1


def test_a_failing_log_does_not_stop_another(shared_kafka, daemon_factory, tmp_path):
    topic = shared_kafka.create_topic()
    daemon = daemon_factory(
        {
            "store": {"url": tmp_path / "store"},
            "kafka": {"bootstrap_servers": shared_kafka.bootstrap_servers},
            "kraft": {"metadata_log_dir": tmp_path / "absent"},
            "topics": {"include": [topic]},
        }
    )
    daemon.wait_synced(f"topics/{topic}")
    assert daemon.metric("last_synced_timestamp_seconds", log="kraft") == 0


def test_a_corrupt_batch_is_not_uploaded_and_what_precedes_it_is(tmp_path):
    source = shutil.copytree(RICH, tmp_path / "kafka")
    file = source / "__cluster_metadata-0" / f"{82:020}.log"
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)
    assert "is not uploaded" in one_line(back_up_files(source, tmp_path / "store", status=1))
    stored = b"".join(
        subprocess.run(["zstd", "-dc", path], check=True, capture_output=True).stdout
        for path in sorted((tmp_path / "store").rglob("*.segment"))
    )
    assert stored == log_of(RICH)[: len(stored)]
    assert 82 < end_of(stored) < 143


def test_a_corrupt_committed_batch_raises_a_metric_and_stops_the_staleness_signal(
    cluster_factory, daemon_factory, tmp_path
):
    cluster = cluster_factory(controllers=1)
    name, node = cluster.change_metadata(), cluster.node(1)
    (file,) = node.metadata_partition_dir.glob("*.log")
    with file.open("r+b") as log:
        log.seek(file.read_bytes().index(name.encode()))
        log.write(b"#")
    daemon = daemon_factory(sidecar_config(cluster, node, {"url": tmp_path / "store"}))
    daemon.wait_for(lambda: daemon.metric("errors_total", cause="source_corrupt"), "the metric")
    daemon.wait_for(lambda: daemon.metric("durable_offset"), "the sound batches")
    assert daemon.metric("last_synced_timestamp_seconds") == 0
    assert daemon.metric("durability_lag_offsets") > 0
    exported = exported_log("--config", daemon.config)
    assert list(walk(exported)) and name[1:].encode() not in exported


def test_a_misspelt_key_is_named_with_the_right_one(tmp_path):
    (tmp_path / "config.yaml").write_text(f"store:\n  url: {tmp_path}\nkraft:\n  metadata_logdir: /x\n")
    said = logkeel("run", "--config", tmp_path / "config.yaml", status=2).err
    assert "line 4" in said and "metadata_logdir" in said and "metadata_log_dir" in said


def test_an_unreadable_directory_says_who_must_be_let_in(tmp_path, monkeypatch):
    source = shutil.copytree(RICH, tmp_path / "kafka")
    (source / "__cluster_metadata-0").chmod(0)
    if os.geteuid() == 0:
        monkeypatch.setattr(cli, "COMMAND", ["setpriv", "--bounding-set=-all", *cli.COMMAND])
    said = one_line(back_up_files(source, tmp_path / "store", status=1))
    (source / "__cluster_metadata-0").chmod(0o700)
    assert "__cluster_metadata-0 is not readable by uid" in said and "run logkeel as Kafka's user" in said


def test_a_missing_bucket_is_named(bucket_server, tmp_path):
    store = bucket_server.store_config()
    store["url"] = store["url"][:5] + "no-such-bucket/prod"
    config = write_config(tmp_path / "config.yaml", {"store": store, "kraft": {"metadata_log_dir": RICH}})
    said = one_line(logkeel("run", "--once", "--assume-committed", "--config", config, status=2))
    assert "no-such-bucket" in said and "does not exist" in said


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--store", "{store}"], "nothing to back up"),
        (["--metadata-log-dir", RICH], "store.url"),
        (["--store", "{store}", "--metadata-log-dir", RICH, "--assume-committed"], "needs --once"),
        (["--store", "{store}", "--metadata-log-dir", RICH], "bootstrap_servers"),
    ],
)
def test_an_incomplete_command_says_what_it_lacks(arguments, words, tmp_path):
    filled = [str(argument).format(store=tmp_path / "store") for argument in arguments]
    assert words in logkeel("run", *filled, status=2).err


def test_once_gives_up_on_a_quorum_that_is_gone(tmp_path):
    options = ["--metadata-log-dir", RICH, "--store", tmp_path / "store"]
    address = f"127.0.0.1:{free_port()}"
    env = {"LOGKEEL_ARCHIVE__ONCE_TIMEOUT": "200ms"}
    said = logkeel("run", "--once", "--bootstrap-controllers", address, *options, env=env, status=1).err
    assert address in said
    assert not list(tmp_path.rglob("*.segment"))


def test_a_catch_up_that_selects_no_topic_fails(tmp_path):
    settings = {
        "store": {"url": str(tmp_path / "store")},
        "kafka": {"bootstrap_servers": f"127.0.0.1:{free_port()}"},
        "topics": {"include": ["misspelt-*"]},
    }
    finds_nothing = mock.AsyncMock(return_value=[])
    with mock.patch.multiple(Discovery, search=finds_nothing, uncaptured_tiered=finds_nothing):
        result = run("run", "--once", "--config", write_config(tmp_path / "config.yaml", settings), status=2)
    assert "nothing was backed up" in result.err


def once(source, store, **options):
    arguments = ["--once", "--assume-committed", "--metadata-log-dir", source, "--store", store]
    return logkeel("run", *arguments, **options)


def test_a_single_run_fails_where_a_controller_log_has_no_base(tmp_path):
    source = shutil.copytree(RICH, tmp_path / "source")
    for path in (*source.glob("__*/*.checkpoint"), min(source.glob("__*/*.log"))):
        path.unlink()
    assert "no sound snapshot" in once(source, tmp_path / "store", status=1).err


def test_a_store_inside_a_log_directory_is_refused(tmp_path):
    source = shutil.copytree(RICH, tmp_path / "source")
    assert "lies in Kafka's log directory" in one_line(once(source, source / "backup", status=2))
    found = logkeel("doctor", "--store", source / "backup", status=None)
    assert found.status and "lies in Kafka's log directory" in " ".join(found.out.split())
    assert not (source / "backup").exists()


@pytest.mark.parametrize("named_by", ["option", "file"])
def test_controllers_that_are_named_are_not_left_out_in_silence(named_by, tmp_path):
    nobody = f"127.0.0.1:{free_port()}"
    config = write_config(tmp_path / "config.yaml", {"kafka": {"bootstrap_controllers": nobody}})
    options = (
        ["--config", config] if named_by == "file" else ["--bootstrap-controllers", nobody, "--topic", "a"]
    )
    result = run(
        "run", "--once", "--store", tmp_path / "store", "--bootstrap-servers", nobody, *options, status=2
    )
    assert "--metadata-log-dir" in result.err and not (tmp_path / "store").exists()
