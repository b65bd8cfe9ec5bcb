import pytest

from logkeel.base.checks import Outcome
from logkeel.config.redpanda import RedpandaSettings
from logkeel.doctor.redpanda import redpanda_checks
from tests.support.cli import logkeel, write_config
from tests.support.redpanda import files
from tests.support.redpanda.backup import back_up_once, config_for
from tests.support.redpanda.node import Admin, Node


@pytest.fixture
def admin(tmp_path):
    node = Node(tmp_path / "data").found()
    node.snapshot()
    node.commit(files.create_topic("one"), files.create_topic("two"))
    with Admin(node) as server:
        yield server


async def test_a_sound_node_and_its_backup_pass(tmp_path, admin):
    assert await back_up_once(tmp_path / "store", admin.node.path, admin) is None
    config = {**config_for(tmp_path / "store", admin.node.path, admin), "http": {"listen": "off"}}
    checks = logkeel("doctor", "--json", "--config", write_config(tmp_path / "c.yaml", config)).json["checks"]
    names = ["directory", "snapshot", "kvstore", "config", "admin_api", "leader", "same_node", "log"]
    found = {check["name"]: check["outcome"] for check in checks if check["name"].startswith("redpanda.")}
    assert found == {f"redpanda.{name}": "ok" for name in names}


def flip_batch(offset):
    def damage(admin):
        path, position = admin.node.locate(offset)
        files.flip(path, position + 70)

    return damage


def reply(path, status, body=None):
    return lambda admin: admin.replies.update({path: (status, body or {})})


FAULTS = {
    "first batch": (flip_batch(2), {"log": Outcome.FAILED}),
    "last batch": (flip_batch(3), {"log": Outcome.FAILED}),
    "snapshot": (lambda a: files.flip(a.node.folder / "snapshot", -1), {"snapshot": Outcome.FAILED}),
    "no kvstore": (
        lambda a: a.node.kvstore.unlink(),
        {"kvstore": Outcome.WARNING, "same_node": Outcome.WARNING},
    ),
    "no directory": (
        lambda a: a.node.folder.rename(a.node.path / "moved"),
        {"directory": Outcome.FAILED, "log": Outcome.SKIPPED},
    ),
    "login": (reply(Admin.STATUS, 401), {"admin_api": Outcome.FAILED, "log": Outcome.SKIPPED}),
    "no leader": (reply(Admin.REPLICAS, 200), {"leader": Outcome.FAILED}),
    "old release": (reply(Admin.REPLICAS, 500), {}),
    "old release, cut off": (
        lambda a: a.replies.update({Admin.REPLICAS: (500, {}), Admin.LEADERSHIP: (200, {"leader_id": -1})}),
        {"leader": Outcome.FAILED},
    ),
    "other node": (
        reply(Admin.BROKER, 200, {"node_id": 5}),
        {"same_node": Outcome.FAILED, "log": Outcome.SKIPPED},
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
async def test_each_fault_shows_in_its_own_check_with_a_fix(fault, admin):
    cause, expected = FAULTS[fault]
    cause(admin)
    settings = RedpandaSettings(**config_for("unused", admin.node.path, admin)["redpanda"])
    found = [check async for check in redpanda_checks(settings) if check.outcome is not Outcome.OK]
    assert {check.name.removeprefix("redpanda."): check.outcome for check in found} == expected
    assert all(check.fix for check in found if check.outcome is not Outcome.SKIPPED)
