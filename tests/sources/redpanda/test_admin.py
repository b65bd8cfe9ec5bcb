import shutil
import ssl

import pytest

from logkeel.config.redpanda import RedpandaSettings
from logkeel.errors import SourceDenied, SourceError, SourceUnavailable
from logkeel.sources.redpanda.admin import AdminClient
from tests.support.certificates import Authority
from tests.support.cli import logkeel, write_config
from tests.support.machine import free_port
from tests.support.redpanda import files
from tests.support.redpanda.backup import back_up_once, config_for, only_timeline, stored_batches
from tests.support.redpanda.node import Admin

PASSWORD = "pä:ss word"


def server_tls(authority, hosts=("127.0.0.1",), mutual=False):
    identity = authority.issue("node", hosts)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=authority.ca_file)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.load_cert_chain(identity.cert_file, identity.key_file)
    context.verify_mode = ssl.CERT_REQUIRED if mutual else ssl.CERT_NONE
    return context


async def committed_end(url, **settings):
    client = AdminClient(RedpandaSettings(data_directory="unused", admin_url=url, **settings).access)
    try:
        return await client.committed_end()
    finally:
        await client.close()


async def test_a_backup_runs_over_mutual_tls_with_a_login(tmp_path, store, node):
    authority = Authority(tmp_path / "pki")
    client = authority.issue("logkeel")
    (tmp_path / "password").write_text(PASSWORD + "\n")
    with Admin(node, f"backup:{PASSWORD}", server_tls(authority, mutual=True)) as admin:
        access = {"ca_file": authority.ca_file, "cert_file": client.cert_file, "key_file": client.key_file}
        config = config_for(
            store, node.path, admin, username="backup", password_file=tmp_path / "password", **access
        )
        logkeel("run", "--once", "--config", write_config(tmp_path / "config.yaml", config))
        assert await stored_batches(await only_timeline(store)) == node.log

        (tmp_path / "password").write_text("wrong-secret")
        refused = logkeel("run", "--once", "--config", tmp_path / "config.yaml", status=1)
        assert "check redpanda.username and redpanda.password_file" in refused.err
        assert "wrong-secret" not in refused.out + refused.err


async def test_a_rotated_password_and_authority_are_picked_up_after_one_failure(tmp_path, node):
    old, new = Authority(tmp_path / "old", "old"), Authority(tmp_path / "new", "new")
    ca_file, password_file = tmp_path / "ca.crt", tmp_path / "password"
    shutil.copy(old.ca_file, ca_file)
    password_file.write_text("old")
    with Admin(node, "backup:new", server_tls(new)) as admin:
        login = {"username": "backup", "password_file": password_file}
        settings = RedpandaSettings(data_directory="unused", admin_url=admin.url, ca_file=ca_file, **login)
        client = AdminClient(settings.access)
        try:
            ca_file.write_text("")
            for _ in range(2):
                with pytest.raises(SourceDenied, match="is not trusted"):
                    await client.committed_end()
            shutil.copy(new.ca_file, ca_file)
            with pytest.raises(SourceDenied, match="HTTP 401"):
                await client.committed_end()
            password_file.write_text("new")
            assert await client.committed_end() == 2
        finally:
            await client.close()


async def test_a_missing_login_is_named(node):
    with Admin(node, "backup:secret") as admin, pytest.raises(SourceDenied, match=r"set redpanda\.username"):
        await committed_end(admin.url)


async def test_a_certificate_must_be_trusted_and_name_the_address(tmp_path, node):
    authority, stranger = Authority(tmp_path / "pki"), Authority(tmp_path / "other", "stranger")
    with Admin(node, tls=server_tls(authority, hosts=("node.invalid",))) as admin:
        for settings in (
            {"ca_file": authority.ca_file},
            {"ca_file": stranger.ca_file, "verify_hostname": False},
        ):
            with pytest.raises(SourceDenied, match="is not trusted"):
                await committed_end(admin.url, **settings)
        assert await committed_end(admin.url, ca_file=authority.ca_file, verify_hostname=False) == 2


async def test_a_listener_that_does_not_match_is_explained(tmp_path, node):
    authority = Authority(tmp_path / "pki")
    with Admin(node, tls=server_tls(authority, mutual=True)) as admin:
        for url, settings in [
            (admin.url, {"ca_file": authority.ca_file}),
            (admin.url.replace("https", "http"), {}),
            (f"http://127.0.0.1:{free_port()}", {}),
        ]:
            with pytest.raises(SourceUnavailable, match="http or https, and any client certificate"):
                await committed_end(url, **settings)


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ((307, {}), "with HTTP 307"),
        ((404, {}), "usually port 9644"),
        ((200, b"<html>"), "is not that of Redpanda"),
        ((200, {"committed_index": "7"}), "is not that of Redpanda"),
    ],
)
async def test_an_answer_that_is_not_the_nodes_own_is_not_believed(reply, message, admin):
    admin.replies[Admin.STATUS] = reply
    with pytest.raises(SourceError, match=message):
        await committed_end(admin.url)
    assert admin.asked == [Admin.STATUS]


@pytest.mark.parametrize(
    ("path", "body", "message"),
    [
        (Admin.BROKER, {"node_uuid": files.node_uuid(1), "node_id": 1}, "must lead to this very node"),
        ("/v1/cluster/uuid", {"cluster_uuid": files.OTHER_CLUSTER}, "the files belong to cluster"),
    ],
)
async def test_another_nodes_admin_api_releases_nothing(path, body, message, store, node, admin):
    admin.replies[path] = (200, body)
    assert message in str(await back_up_once(store, node.path, admin))
    assert not list(store.rglob("timeline.json"))


async def test_an_old_release_that_tells_neither_node_nor_leader_is_backed_up(store, node, admin):
    admin.replies |= {Admin.BROKER: (404, {}), "/v1/node_config": (403, {}), Admin.REPLICAS: (500, {})}
    assert await back_up_once(store, node.path, admin) is None
    assert await stored_batches(await only_timeline(store)) == node.log
