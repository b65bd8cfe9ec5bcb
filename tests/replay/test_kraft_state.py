"""`show` and `diff`. What the running cluster said about itself is the oracle."""

import json

import pytest

from tests.support.builders import metadata_logs
from tests.support.builders.backups import POISON, StoredKraft, doctored, flip, made_up, moment, run
from tests.support.cli import logkeel

EXPECTED = json.loads((metadata_logs.RICH.parent / "expected.json").read_text())
PASSWORD = EXPECTED["hidden_by_admin_api"]["listener.name.plaintext.ssl.key.password"]


def test_the_manifest_holds_what_the_cluster_reported(rich_store):
    shown = logkeel("show", "--json", "--store", rich_store).json
    assert shown["cluster_id"] == EXPECTED["cluster_id"]
    assert [(x["name"], x["id"], x["partition_count"]) for x in shown["topics"]] == [
        (x["name"], x["id"], x["partitions"]) for x in EXPECTED["topics"]
    ]
    assert {x["name"]: x["configs"] for x in shown["topics"]} == EXPECTED["configs"]["topic"]
    assert len(shown["acls"]) == len(EXPECTED["acls"])
    assert all({k: v for k, v in acl.items() if k != "id"} in EXPECTED["acls"] for acl in shown["acls"])
    assert shown["quotas"] == EXPECTED["quotas"]
    assert {x["user"] for x in shown["scram_credentials"]} == {"alice"}
    assert (shown["timeline"], shown["before_offset"], shown["next_producer_id"]) == (1, 272, 4000)


def test_the_tables_name_topics_with_their_ids(rich):
    rows = [line.split() for line in rich("show").out.splitlines()]
    for topic in EXPECTED["topics"]:
        assert [topic["name"], topic["id"], str(topic["partitions"])] in [row[:3] for row in rows]
    assert ["User:bob", "DENY", "WRITE", "TOPIC", "*", "LITERAL", "*"] in rows


def test_a_deleted_topic_is_there_just_before_its_deletion(rich):
    assert (
        EXPECTED["deleted_topics"][0]["id"] in rich("show", "--topic", "scratch", "--before-offset", 105).out
    )
    assert "history" in rich("show", "--topic", "scratch", "--before-offset", 106, status=2).err
    assert "there is orders" in rich("show", "--topic", "order", status=2).err


def test_one_topic_comes_with_the_acls_that_cover_it(rich):
    shown = rich("show", "--topic", "payments", "--json").json
    assert {acl["resource_name"] for acl in shown["acls"]} == {"*", "pay"}
    assert len(shown["topics"][0]["partitions"]) == 4


@pytest.mark.parametrize(
    "command",
    [
        "show",
        "show --json",
        "history",
        "history --json",
        "diff --from-offset 20",
        "diff --from-offset 20 --json",
        "export kraft --format jsonl --to -",
    ],
)
def test_secrets_are_masked_unless_asked_for(rich, command):
    stored_key = rich("show", "--json", "--show-secrets").json["scram_credentials"][0]["stored_key"]
    masked = rich(*command.split()).out
    assert "[hidden]" in masked
    assert PASSWORD not in masked
    assert stored_key not in masked
    assert PASSWORD in rich(*command.split(), "--show-secrets").out


def test_text_from_the_cluster_cannot_steer_the_terminal(tmp_path):
    kraft = StoredKraft(
        tmp_path, made_up(8, at_7=metadata_logs.config("retention.ms", "1", "\x1b[2Jgroup\n", 32))
    )
    kraft.part(0, 8)
    for command in (["show"], ["history"], ["diff", "--from-offset", 7]):
        out = kraft(*command).out
        assert "\x1b" not in out
        assert "[2Jgroup" in out


@metadata_logs.every_directory
def test_every_recorded_directory_is_shown_and_verifies_against_its_own_snapshots(name, tmp_path):
    log_dir = metadata_logs.directory(name)
    run("run", "--once", "--assume-committed", "--metadata-log-dir", log_dir, "--store", tmp_path)
    (verdict,) = run("verify", "--json", "--store", tmp_path).json["timelines"]
    data, snapshots = metadata_logs.log_of(log_dir), metadata_logs.snapshots_of(log_dir)
    if data[:8] == bytes(8):  # the log is there from offset 0
        assert verdict["snapshots_compared"] == sum(snapshot.end_offset > 0 for snapshot in snapshots)
    state = metadata_logs.replayed(data, snapshots[-1] if snapshots else None).state
    assert len(run("show", "--json", "--store", tmp_path).json["topics"]) == len(state.topics)
    assert "Features" in run("show", "--store", tmp_path).out
    assert "offset" in run("history", "--store", tmp_path).out
    assert (
        '"FeatureLevelRecord"' in run("export", "kraft", "--format=jsonl", "--to=-", "--store", tmp_path).out
    )


@pytest.mark.parametrize("recorded", [True, False])
def test_no_command_replays_across_offsets_that_the_backup_lacks(kraft, recorded, tmp_path):
    kraft.fill([0, 20], [15]).fill([30, 60], [45])
    if recorded:
        kraft.gap(20, 30)
    restore = [
        "restore kraft",
        "--node-id",
        1,
        "--plan",
        tmp_path / "plan",
        "--to",
        tmp_path / "node",
        "--yes",
    ]
    for command in (["show"], ["diff"], restore):
        assert "lacks offsets 20 to 29" in kraft(*command, "--before-offset", 40, status=1).err
    assert not (tmp_path / "node").exists()
    assert [kraft.value("--before-offset", offset) for offset in (20, 45, 60)] == [19, 44, 59]


def test_a_damaged_snapshot_is_passed_over_for_an_older_one(kraft):
    flip(kraft.fill().find("snapshot", 45))
    assert "the snapshot at offset 45 cannot be used" in kraft("show").err
    assert kraft.value() == 59


def test_a_replay_can_start_from_before_a_snapshot_that_is_not_trusted(kraft):
    kraft.fill(snapshots=[15]).snapshot(45, doctored(45))
    assert "segment.ms" in kraft("show").out
    assert "segment.ms" not in kraft("show", "--replay-from", 44).out


def test_a_poison_record_does_not_stop_a_look_at_the_state(tmp_path):
    kraft = StoredKraft(tmp_path, made_up(at_50=POISON)).fill()
    assert "offset 50" in kraft("show").err
    assert not kraft("show", "--drop-offset", 50).err
    assert kraft.value() == 59


def test_a_diff_tells_a_recreated_topic_by_its_id(rich):
    result = rich("diff", "--from-offset", 161, "--kind", "topic", "--topic", "payments", "--json").json
    deleted, created = result["changes"]
    assert (deleted["action"], deleted["before"]["id"]) == ("deleted", EXPECTED["deleted_topics"][1]["id"])
    assert (created["action"], created["after"]["id"]) == ("created", EXPECTED["topics"][3]["id"])
    assert (result["from"]["before_offset"], result["to"]["before_offset"]) == (161, 272)


def test_a_diff_repeats_the_times_that_it_understood(kraft):
    lines = kraft.fill()("diff", "--from", moment(20.5), "--to", moment(40.5)).out.splitlines()
    assert ":20.500" in lines[0]
    assert ":40.500" in lines[1]
    assert lines[-2:] == ["~ config retention.ms of topic orders changed from 20 to 40", "1 difference."]
    assert "No differences." in kraft("diff", "--from", "now").out
    assert "--from" in kraft("diff", status=2).err


def test_a_diff_compares_two_timelines(kraft):
    kraft.fill()
    StoredKraft(kraft.store, made_up(8), number=2).part(0, 8)
    (change,) = kraft("diff", "--timeline", 1, "--to-timeline", 2, "--json").json["changes"]
    assert (change["before"]["value"], change["after"]["value"]) == ("59", "7")
