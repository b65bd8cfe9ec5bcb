import json
import os
import re
import shlex
import shutil
import socket
import time

import pytest

from logkeel.archive.objects.keyring import generate_key
from logkeel.config.loading import load_settings
from logkeel.config.store import StoreSettings
from logkeel.doctor.clock import compare_clocks
from logkeel.doctor.permissions import least_permissions
from logkeel.doctor.run_checks import run_checks
from logkeel.doctor.store import PROBE_PREFIX
from tests.support.builders.metadata_logs import RICH
from tests.support.cli import back_up_files, logkeel, write_config
from tests.support.fault_proxy import reply
from tests.support.kafka.secured import NOBODY, documented_acls, password_of
from tests.support.kafka.wire import kafka_id
from tests.support.machine import free_port
from tests.support.scenarios.tiered_cluster import local_storage
from tests.support.stores.servers import bucket_of, documented_policy

REMOTE = {"remote": True}


class Findings:
    def __init__(self, report):
        self.all, self.exit_status = report.checks, report.exit_status
        assert all(check.fix for check in self.all if check.outcome in ("failed", "warning"))

    def __repr__(self):
        return "\n".join(map(repr, self.all))

    def named(self, outcome):
        return {check.name for check in self.all if check.outcome == outcome}

    def __getitem__(self, name):
        (check,) = (check for check in self.all if check.name == name)
        return check

    def store_failures(self):
        return self.named("failed") - {"config.sources"}


@pytest.fixture
def doctor(tmp_path):
    async def run(**sections):
        (tmp_path / "store").mkdir(exist_ok=True)
        config = {"store": {"url": tmp_path / "store"}, "http": {"listen": free_port()}} | sections
        path = write_config(tmp_path / "config.yaml", config)
        return Findings(await run_checks(load_settings(path), path, timeout=200))

    return run


def key_file(path, mode=0o600):
    path.write_text(generate_key())
    path.chmod(mode)
    return path


def policy_in(fix):
    return json.loads(fix[fix.index("{") :])


def operations_in(fix):
    words = shlex.split(fix.splitlines()[-1])
    return {words[index + 1] for index, word in enumerate(words) if word == "--operation"}


# The store


async def test_every_kind_of_store_passes_and_is_left_empty(doctor, store_config):
    found = await doctor(store=store_config)
    steps = {"store.list", "store.write", "store.read", "store.create_only", "store.delete", "clock.store"}
    assert steps | {"store.write_large"} <= found.named("ok"), found
    assert "no backup yet" in found["backup.timelines"].detail


async def test_a_denied_store_gets_the_documented_policy_and_that_cures_it(doctor, minio):
    section = minio.store_config()
    documented = documented_policy(section)
    list_only = minio.temporary_keys(documented | {"Statement": documented["Statement"][:1]})
    found = await doctor(store=section | list_only)
    assert found.store_failures() == {"store.write"}
    assert policy_in(found["store.write"].fix) == documented

    found = await doctor(store=section | minio.temporary_keys(policy_in(found["store.write"].fix)))
    assert not found.store_failures(), found
    assert "Contents" not in minio.s3.list_objects_v2(Bucket=bucket_of(section))


@pytest.mark.parametrize(
    ("section", "present", "absent"),
    [
        ({"url": "s3://b", "allow_delete": False}, "arn:aws:s3:::b/*", "DeleteObject"),
        ({"url": "s3://b/a*", "sse_kms_key_id": "alias/k"}, "kms:GenerateDataKey", "a*/"),
        ({"url": "gs://b/p"}, "roles/storage.objectUser", "objectCreator"),
        ({"url": "gs://b/p", "allow_delete": False}, "roles/storage.objectCreator", "objectUser"),
        ({"url": "/my backups"}, "'/my backups'", "s3"),
    ],
)
def test_the_permissions_printed_follow_the_settings(section, present, absent):
    text = least_permissions(StoreSettings.model_validate(section))
    assert present in text
    assert absent not in text


async def test_refused_deletes_fail_unless_they_are_turned_off(doctor, minio, fault_proxy):
    proxy = fault_proxy(minio.endpoint)
    proxy.refuse_deletes()
    section = minio.store_config() | {"endpoint": proxy.endpoint}
    found = await doctor(store=section)
    assert found.store_failures() == {"store.delete"}
    assert "allow_delete" in found["store.delete"].fix

    found = await doctor(store=section | {"allow_delete": False})
    assert not found.store_failures()
    assert PROBE_PREFIX in found["store.delete"].detail
    assert "no backup yet" in found["backup.timelines"].detail


async def test_a_proxy_that_takes_only_small_uploads_fails(doctor, bucket_server, fault_proxy):
    proxy = fault_proxy(bucket_server.endpoint)
    proxy.answer(413, when=lambda request: len(request.body) > 2**20)
    found = await doctor(store=bucket_server.store_config() | {"endpoint": proxy.endpoint})
    assert found.store_failures() == {"store.write_large"}
    assert "413" in found["store.write_large"].detail


async def test_a_server_that_ignores_create_only_gets_a_warning(doctor, minio, fault_proxy):
    async def accept(_):
        return reply(200, b"", {"ETag": '"0"'})

    proxy = fault_proxy(minio.endpoint)
    proxy.inject(accept, when=lambda request: "if-none-match" in request.headers)
    found = await doctor(store=minio.store_config() | {"endpoint": proxy.endpoint})
    assert found["store.create_only"].outcome == "warning"
    found = await doctor(store=minio.store_config() | {"endpoint": proxy.endpoint}, metadata=True)
    assert found["store.create_only"].outcome == "failed"


async def test_a_store_on_a_volume_that_is_not_mounted_fails(doctor, tmp_path, monkeypatch):
    (tmp_path / "fstab").write_text(f"/dev/a {tmp_path / 'store'} ext4\n")
    monkeypatch.setattr("logkeel.stores.directory.mounts.FSTAB", tmp_path / "fstab")
    assert (await doctor()).store_failures() == {"store.list"}


async def test_a_missing_bucket_fails_once(doctor, minio):
    found = await doctor(store=minio.store_config() | {"url": "s3://no-such-bucket"})
    assert found.store_failures() == {"store.list"}
    assert "bucket does not exist" in found["store.list"].detail


async def test_a_missing_directory_is_not_made(doctor, tmp_path):
    assert (await doctor(store={"url": tmp_path / "new" / "store"}))["store.list"].outcome == "warning"
    assert not (tmp_path / "new").exists()
    (tmp_path / "file").touch()
    assert (await doctor(store={"url": tmp_path / "file" / "store"}))["store.list"].outcome == "failed"


@pytest.mark.parametrize(
    ("reading", "outcome", "words"),
    [(1001, "ok", "within"), (960, "warning", "40.0 s ahead of"), (1602, "failed", "10 min behind")],
)
def test_a_clock_is_judged_by_its_distance_from_the_round_trip(reading, outcome, words):
    check = compare_clocks("clock.store", "the store's", reading, before=1000, after=1002)
    assert check.outcome == outcome
    assert words in check.detail


async def test_a_wrong_clock_shows_against_the_cluster_and_the_store(doctor, shared_kafka, monkeypatch):
    real = time.time
    monkeypatch.setattr(time, "time", lambda: real() + 3600)
    found = await doctor(kraft=REMOTE, kafka={"bootstrap_controllers": shared_kafka.bootstrap_controllers})
    assert found.named("failed") == {"clock.cluster", "clock.store"}


# Keys and secrets


async def test_keys_are_held_against_the_backup(doctor, tmp_path):
    used, other = key_file(tmp_path / "used"), key_file(tmp_path / "other")
    back_up_files(RICH, tmp_path / "store", "--key-file", used)
    for keys, outcome in ([], "failed"), ([other], "failed"), ([other, used], "ok"):
        assert (await doctor(encryption={"key_files": keys}))["encryption.backup"].outcome == outcome
    found = await doctor(encryption={"key_files": [tmp_path / "absent"]})
    assert (found["config.encryption"].outcome, found["encryption.backup"].outcome) == ("failed", "skipped")


async def test_secret_files_that_others_can_read_are_named(doctor, tmp_path):
    password, token = key_file(tmp_path / "pass word", 0o644), key_file(tmp_path / "token", 0o666)
    properties = tmp_path / "client.properties"
    properties.write_text(
        "security.protocol=SASL_SSL\nsasl.mechanism=OAUTHBEARER\nssl.key.password=hunter2\n"
        f"sasl.oauthbearer.token.endpoint.url=file:{token}\n"
    )
    properties.chmod(0o604)
    kafka = {"sasl": {"password_file": password}, "controllers": {"properties_file": properties}}
    keys = [key_file(tmp_path / "open", 0o444), key_file(tmp_path / "closed", 0o440)]
    found = await doctor(kafka=kafka, encryption={"key_files": keys})
    commands = [
        shlex.split(check.fix.splitlines()[0]) for check in found.all if check.name == "files.secrets"
    ]
    assert sorted(commands) == sorted(
        ["chmod", "o-rwx", str(p)] for p in (password, token, properties, keys[0])
    )
    assert "hunter2" not in repr(found)


async def test_the_configuration_is_a_secret_only_if_it_holds_one(doctor, tmp_path, monkeypatch):
    (tmp_path / "config.yaml").touch()
    (tmp_path / "config.yaml").chmod(0o644)
    assert "config.yaml" in (await doctor(kafka={"sasl": {"password": "x"}}))["files.secrets"].detail
    monkeypatch.setenv("LOGKEEL_KAFKA__SASL__PASSWORD", "x")
    assert "files.secrets" not in (await doctor()).named("warning")


# The cluster


@pytest.mark.parametrize("login", ["settings", "mutual_tls_settings"])
@pytest.mark.parametrize("user", ["file-capture", "remote-capture", "topic-capture"])
async def test_each_job_passes_with_its_documented_acls(doctor, secured_kafka, user, login):
    topic = secured_kafka.cluster.create_topic()
    job, expected = {
        "file-capture": ({"kraft": {"metadata_log_dir": secured_kafka.node.metadata_log_dir}}, "kraft.match"),
        "remote-capture": ({"kraft": REMOTE}, "acl.metadata_log"),
        "topic-capture": ({"topics": {"include": [topic], "group": "backups"}}, "acl.group"),
    }[user]
    found = await doctor(kafka=getattr(secured_kafka, login)(user), **job)
    assert found.exit_status == 0, found
    assert expected in found.named("ok")


async def test_each_denial_prints_the_documented_acls(doctor, secured_kafka):
    def documented(user):
        return {op.name.title().replace("_", "") for name, _, _, op in documented_acls() if name == user}

    files = {"metadata_log_dir": secured_kafka.node.metadata_log_dir}
    topics = {"include": [secured_kafka.cluster.create_topic()], "group": "night shift"}
    found = await doctor(kafka=secured_kafka.settings(NOBODY), kraft=files, topics=topics)
    assert found.named("failed") == {"acl.quorum", "acl.topics", "acl.group"}, found
    assert operations_in(found["acl.quorum"].fix) == documented("file-capture")
    assert operations_in(found["acl.topics"].fix) == documented("topic-capture")
    assert found["acl.group"].fix.endswith("User:nobody --operation Read --group 'night shift'")

    found = await doctor(kafka=secured_kafka.settings("file-capture"), kraft=REMOTE)
    assert found.named("failed") == {"acl.metadata_log"}
    assert operations_in(found["acl.metadata_log"].fix) == documented("remote-capture")


async def test_a_topic_that_can_be_seen_but_not_read_in_full_fails(doctor, secured_kafka):
    topics = {"include": [secured_kafka.cluster.create_topic()]}
    found = await doctor(kafka=secured_kafka.settings("group-restore"), topics=topics)
    assert found.named("failed") == {"acl.topics"}
    assert "DescribeConfigs" in found["acl.topics"].detail


async def test_names_and_globs_that_match_nothing_are_named_and_not_created(doctor, secured_kafka):
    cluster = secured_kafka.cluster
    present, absent = cluster.create_topic(), f"absent-{kafka_id()}"
    topics = {"include": [present, absent, "nothing-*"], "group": "backups"}
    before = set(cluster.admin().list_topics(timeout=120).topics)
    found = await doctor(kafka=secured_kafka.settings("topic-capture"), topics=topics)
    warnings = [c.detail for c in found.all if (c.name, c.outcome) == ("topics.matches", "warning")]
    assert [absent in warnings[0], "nothing-*" in warnings[1], found.exit_status] == [True, True, 0]
    marker = cluster.create_topic()
    assert set(cluster.admin().list_topics(timeout=120).topics) == before | {marker}


async def test_remote_capture_without_brokers_asks_for_the_cluster_id(doctor, secured_kafka):
    kafka = secured_kafka.settings("remote-capture", brokers=False)
    assert "set kraft.cluster_id" in (await doctor(kafka=kafka, kraft=REMOTE))["kraft.remote"].detail
    found = await doctor(kafka=kafka, kraft=REMOTE | {"cluster_id": secured_kafka.cluster.cluster_id})
    assert found.exit_status == 0, found


@pytest.mark.parametrize("addresses", ["bootstrap_servers", "bootstrap_controllers"])
async def test_files_or_a_backup_of_another_cluster_are_noticed(doctor, shared_kafka, tmp_path, addresses):
    back_up_files(RICH, tmp_path / "store")
    kafka = {addresses: getattr(shared_kafka, addresses)}
    found = await doctor(kafka=kafka, kraft={"metadata_log_dir": RICH})
    assert found.named("failed") == {"kraft.match"}
    assert shared_kafka.cluster_id in found["kraft.match"].detail
    assert found["backup.cluster"].outcome == "warning"


async def test_one_dead_address_is_a_warning_and_all_dead_a_failure(doctor, shared_kafka):
    dead = f"127.0.0.1:{free_port()}"
    found = await doctor(
        kraft=REMOTE, kafka={"bootstrap_controllers": [dead, shared_kafka.bootstrap_controllers]}
    )
    assert found.exit_status == 0
    assert "cluster.controllers" in found.named("warning")
    found = await doctor(kraft=REMOTE, kafka={"bootstrap_controllers": dead})
    assert (found.exit_status, found.named("failed")) == (1, {"cluster.controllers"})


@pytest.mark.long
async def test_a_silent_voter_is_a_warning_and_a_lost_majority_a_failure(doctor, cluster_factory):
    cluster = cluster_factory(controllers=3, start=False)
    cluster.format()
    for node in cluster.nodes[:2]:
        node.start()
    cluster.wait_ready()
    cluster.wait_caught_up()
    kafka = {"bootstrap_controllers": cluster.bootstrap_controllers}
    assert (await doctor(kraft=REMOTE, kafka=kafka))["cluster.quorum"].detail.endswith("voter 3")
    cluster.leader().kill()
    assert (await doctor(kraft=REMOTE, kafka=kafka)).named("failed") == {"cluster.quorum"}


async def test_tiered_topics_need_their_metadata_topic_captured(doctor, cluster_factory, kafka_dist):
    cluster = cluster_factory(kafka_dist.with_local_tiered_storage(), combined=1, start=False)
    cluster.properties |= local_storage(cluster.root / "tiered")
    topic = cluster.start().create_topic(config={"remote.storage.enable": "true"})
    kafka = {"bootstrap_servers": cluster.bootstrap_servers}
    files = {"metadata_log_dir": cluster.nodes[0].metadata_log_dir}
    for job in {"kraft": files, "topics": False}, {"topics": {"include": [topic], "state_topics": False}}:
        check = (await doctor(kafka=kafka, **job))["topics.tiered"]
        assert (check.outcome, topic in check.detail) == ("warning", True)
    assert (await doctor(kafka=kafka, topics={}))["topics.tiered"].outcome == "ok"


async def test_a_directory_that_is_not_kafkas_or_not_readable_fails(doctor, tmp_path, monkeypatch):
    check = (await doctor(kraft={"metadata_log_dir": tmp_path}))["kraft.directory"]
    assert (check.outcome, "meta.properties does not exist" in check.detail) == ("failed", True)
    copy = shutil.copytree(RICH, tmp_path / "copy")
    monkeypatch.setattr(os, "access", lambda path, _: not str(path).endswith("61.log"))  # root reads anything
    check = (await doctor(kraft={"metadata_log_dir": copy}))["kraft.directory"]
    assert (check.outcome, "61.log is not readable" in check.detail) == ("failed", True)


@pytest.mark.parametrize(
    ("sections", "name"),
    [
        ({}, "config.sources"),
        ({"kraft": REMOTE, "kafka": {"bootstrap_servers": "127.0.0.1:1"}}, "config.kafka"),
        ({"topics": {}}, "config.kafka"),
        ({"topics": {}, "kafka": {"properties_file": "/no/such/file"}}, "config.kafka"),
    ],
)
async def test_a_configuration_that_the_daemon_would_refuse_exits_2(doctor, sections, name):
    found = await doctor(**sections)
    assert (found.exit_status, found.named("failed")) == (2, {name})


# The command


def test_all_well_exits_0_with_json(shared_kafka, tmp_path):
    options = ["--metadata-log-dir", shared_kafka.nodes[0].metadata_log_dir, "--store", tmp_path]
    options += ["--bootstrap-controllers", shared_kafka.bootstrap_controllers]
    report = logkeel("doctor", "--json", *options, env={"LOGKEEL_HTTP__LISTEN": str(free_port())}).json
    assert report["ok"] is True
    assert {tuple(check) for check in report["checks"]} == {("name", "outcome", "detail", "fix")}
    assert {check["name"] for check in report["checks"] if check["outcome"] != "ok"} == {
        "encryption.keys",
        "topics.coverage",
    }
    assert not list(tmp_path.iterdir())


def test_a_misspelt_key_exits_2_with_its_line(tmp_path):
    config = write_config(tmp_path / "config.yaml", {"store": {"url": tmp_path}, "kraft": {"remot": True}})
    (check,) = logkeel("doctor", "--json", "--config", config, status=2).json["checks"]
    assert "line 2: kraft.remot is not a setting; did you mean remote?" in check["detail"]


def test_wrong_credentials_exit_1_with_fixes_and_without_secrets(secured_kafka, minio, tmp_path):
    kafka = secured_kafka.settings("remote-capture")
    kafka["sasl"]["password"] = password_of("someone-else")
    store = minio.store_config() | {"secret_access_key": "wrong-store-secret"}
    config = {"store": store, "kafka": kafka, "kraft": REMOTE, "http": {"listen": "off"}}
    result = logkeel("doctor", "--config", write_config(tmp_path / "config.yaml", config), status=1)
    assert len(re.findall(r"^FAILED .*\n +fix: ", result.out, re.MULTILINE)) == 3
    assert "3 checks failed" in result.out
    assert not re.search("wrong-store-secret|pass=word", result.out + result.err)


def test_silent_servers_and_a_file_that_never_opens_end_at_the_timeout(tmp_path):
    os.mkfifo(tmp_path / "key")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        config = {
            "store": {"url": tmp_path},
            "kafka": {
                "bootstrap_controllers": f"127.0.0.1:{silent.getsockname()[1]}",
                "connect_timeout": "1h",
            },
            "kraft": REMOTE,
            "encryption": {"key_files": [tmp_path / "key"]},
            "http": {"listen": "off"},
        }
        path = write_config(tmp_path / "config.yaml", config)
        report = logkeel("doctor", "--json", "--timeout", "1s", "--config", path, status=1).json
    assert {"cluster.timeout", "store.timeout"} <= {check["name"] for check in report["checks"]}
