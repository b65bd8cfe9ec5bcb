from tests.support.cli import logkeel
from tests.support.redpanda import files
from tests.support.redpanda.backup import back_up_once
from tests.support.redpanda.node import Node


async def test_history_lists_commands_and_holes_and_masks_values(tmp_path):
    node, store = Node(tmp_path / "data").found(), tmp_path / "store"
    node.commit(
        files.create_topic("orders"),
        files.command(12, 5, files.blob("al\nice"), b"scram-material"),
        files.set_properties({"cloud_storage_secret_key": "hunter2"}, ["old"]),
        files.command(6, 0, b"\xff"),
    )
    await back_up_once(store, node.path)
    node.commit(files.create_topic("never-read"))
    node.snapshot()
    node.elect()
    node.commit(files.delete_topic("orders", time=files.TIME + 1000))
    await back_up_once(store, node.path)

    history = ["history", "redpanda", "--store", store]
    lines = logkeel(*history).out.splitlines()
    assert lines[0] == "2025-06-15 15:06:40.000+00:00 offset 0: raft configuration written (term 1)"
    assert [line.split(": ", 1)[1] for line in lines[1:]] == [
        f"cluster {files.CLUSTER} created (term 1)",
        "topic orders created (term 1)",
        "user 'al\\nice' created (term 1)",
        "config changed: cloud_storage_secret_key set, old removed (term 1)",
        "unknown command that cannot be read: a field reaches past the end of its data (term 1)",
        "the backup lacks offset 6: only a snapshot holds their effect",
        "topic orders deleted (term 2)",
    ]
    assert "hunter2" not in logkeel(*history, "--json").out
    shown = logkeel(*history, "--json", "--show-secrets", "--kind", "config").json["events"]
    assert shown[0]["details"]["properties"] == {"cloud_storage_secret_key": "hunter2", "old": None}
