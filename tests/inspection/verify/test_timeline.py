"""`verify` and `status`."""

import shutil

import pytest

from tests.support.builders import metadata_logs
from tests.support.builders.backups import (
    POISON,
    StoredKraft,
    StoredTopic,
    doctored,
    files_in,
    flip,
    made_up,
    moment,
    run,
    spoil_header,
)
from tests.support.cli import back_up_files, logkeel, write_config


def truncate(path):
    path.write_bytes(path.read_bytes()[:-1])
    return path


def empty(path):
    path.write_bytes(b"")
    return path


def verdict(backup, *options):
    result = backup("verify", "--json", *options, status=1).json
    assert result["ok"] is False
    (found,) = result["timelines"]
    return found["findings"], [(window["start"], window["end"]) for window in found["status"]["restorable"]]


def test_a_sound_backup_is_read_whole_and_replayed(rich):
    result = rich("verify", "--json").json
    (found,) = result["timelines"]
    assert (result["ok"], found["findings"], found["objects_read"]) == (True, [], 7)
    assert found["snapshots_compared"] == 5
    assert rich("verify").out.endswith("The backup is sound.\n")


def test_status_tells_what_is_held_and_since_when(kraft):
    kraft.fill([0, 20], ()).fill([30, 60], [35])
    kraft.gap(20, 30)
    StoredTopic(kraft.store).capture(100, [(b"k", b"v")])
    (controller,), (topic,) = (log["timelines"] for log in kraft("status", "--json").json["logs"])
    assert [(x["start_time"], x["end_time"]) for x in controller["restorable"]] == [
        (moment(0), moment(19)),
        (moment(34), moment(59)),
    ]
    assert controller["gaps"][0]["ranges"] == [{"partition": 0, "start": 20, "end": 30}]
    assert (controller["parts"], controller["snapshots"], controller["missing"]) == (2, 1, [])
    assert (topic["end_offsets"], topic["last_captured_at"]) == ({"0": 1}, moment(100))
    assert "offsets 20 to 29 (dropped)" in kraft("status", "kraft").out
    kraft("verify", status=1)


def test_status_goes_back_past_every_damaged_header_at_the_end(kraft):
    kraft.fill(snapshots=())
    keys = [kraft.key(empty(kraft.find("part", start))) for start in (40, 50)]
    (log,) = kraft("status", "--json").json["logs"]
    (status,) = log["timelines"]
    assert [(x["end"], x["end_time"]) for x in status["restorable"]] == [(40, moment(39))]
    assert status["damaged"] == keys


@pytest.mark.parametrize("damage", [flip, spoil_header, truncate, empty])
def test_a_damaged_part_is_named_with_the_points_that_are_still_restorable(kraft, damage):
    key = kraft.key(damage(kraft.fill().find("part", 30)))
    findings, windows = verdict(kraft)
    assert [(x["kind"], x["key"]) for x in findings] == [("damaged", key), ("missing", None)]
    assert windows == [(0, 30), (45, 60)]
    for offset in range(5, 61, 5):
        restorable = any(start <= offset <= end for start, end in windows)
        kraft("show", "--before-offset", offset, status=0 if restorable else 1)


def test_every_kind_of_object_is_checked(rich_store, tmp_path):
    for number, key in enumerate(key for key in files_in(rich_store) if key.startswith("kraft/")):
        store = shutil.copytree(rich_store, tmp_path / str(number))
        flip(store / key)
        (found,) = run("verify", "--json", "--store", store, status=1).json["timelines"]
        assert ("damaged", key) in [(finding["kind"], finding["key"]) for finding in found["findings"]]
    assert f"PROBLEM     {key} is damaged" in run("verify", "--store", store, status=1).out


def test_a_missing_range_is_named_by_verify_and_by_status(kraft):
    kraft.fill().find("part", 20).unlink()
    assert "missing: offsets 20 to 29" in logkeel("verify", "--store", kraft.store, status=1).out
    assert "MISSING     offsets 20 to 29" in kraft("status").out


def test_a_hole_after_the_last_snapshot_makes_the_end_unrestorable(kraft):
    kraft.fill(snapshots=[15]).find("part", 20).unlink()
    findings, windows = verdict(kraft)
    assert ([x["kind"] for x in findings], windows) == (["missing", "no_base"], [(0, 20)])


def test_a_damaged_object_with_a_copy_is_a_problem_that_costs_no_point(kraft):
    kraft.fill()
    flip(kraft.segment(0, 60))
    (finding,), windows = verdict(kraft)
    assert (finding["made_good"], windows) == (True, [(0, 60)])


def test_swapped_objects_are_both_named(kraft):
    one, other = kraft.fill().find("part", 10), kraft.find("part", 20)
    data = one.read_bytes()
    one.write_bytes(other.read_bytes())
    other.write_bytes(data)
    assert {kraft.key(one), kraft.key(other)} <= {finding["key"] for finding in verdict(kraft)[0]}


def test_copies_that_disagree_are_named(kraft):
    kraft.fill(snapshots=())
    segment = kraft.segment(0, 60, made_up(at_25=metadata_logs.config("segment.ms", "1")))
    (finding,), _ = verdict(kraft)
    assert finding["kind"] == "disagreement"
    assert kraft.key(segment) in finding["message"]
    assert "offset 25" in finding["message"]


def test_a_replay_finds_a_poison_record_and_a_doctored_snapshot(tmp_path):
    kraft = StoredKraft(tmp_path, made_up(at_50=POISON)).fill(snapshots=[15, 45])
    key = kraft.key(kraft.snapshot(30, doctored(30)))
    snapshot, poison = verdict(kraft)[0]
    assert (snapshot["kind"], snapshot["offset"], snapshot["key"]) == ("bad_snapshot", 30, key)
    assert "segment.ms" in snapshot["message"]
    assert (poison["kind"], poison["offset"]) == ("poison", 50)
    kraft("verify", "--no-replay")


@pytest.mark.parametrize("damage", [flip, spoil_header])
def test_a_topics_damaged_part_costs_only_its_own_offsets(tmp_path, damage):
    topic = StoredTopic(tmp_path)
    _, middle, _ = (topic.capture(second, [(b"k", b"v")] * 2) for second in (10, 20, 30))
    damage(middle)
    findings, ranges = verdict(topic)
    assert (findings[0]["key"], ranges) == (topic.key(middle), [(0, 2), (4, 6)])


def test_a_topic_without_its_settings_passes_neither_verify_nor_drill(tmp_path):
    topic = StoredTopic(tmp_path, policy=None)
    topic.capture(100, [(b"k", b"v")])
    (verdict,) = topic("verify", "--json", status=1).json["timelines"]
    assert [finding["kind"] for finding in verdict["findings"]] == ["no_settings"]
    assert topic("drill", "--json", status=1).json["logs"][0]["outcome"] == "failed"
    topic.set_policy("compact")
    topic("verify")
    topic("drill")


def test_a_timeline_outlives_its_timeline_file(kraft):
    (kraft.fill().folder / "timeline.json").unlink()
    (finding,), windows = verdict(kraft)
    assert (finding["key"], windows) == ("kraft/000001/timeline.json", [(0, 60)])
    assert kraft.value() == 59


def test_a_store_without_a_backup_does_not_pass(tmp_path):
    assert "holds no backup" in run("verify", "--store", tmp_path, status=1).err
    assert "holds no backup" in run("status", "--store", tmp_path).out


def test_a_missing_key_is_no_damage(tmp_path):
    key, store = tmp_path / "key", tmp_path / "store"
    key.write_text("a" * 43 + "=")
    back_up_files(metadata_logs.RICH, store, "--key-file", key)
    key_id = run("status", "--json", "--store", store).json["logs"][0]["timelines"][0]["key_id"]
    assert key_id in run("verify", "--store", store, status=2).err
    before = files_in(store)
    assert key_id in run("prune", "--keep", "1s", "--yes", "--store", store, status=2).err
    assert files_in(store) == before
    run("verify", "--store", store, "--key-file", key)


def test_foreign_files_are_ignored_and_never_deleted(kraft):
    part = kraft.fill().find("part", 0).name
    foreign = [
        "README.txt",
        "photos/cat.jpg",
        "kraft/notes.txt",
        "kraft/old/timeline.json",
        "kraft/000001/notes.txt",
        f"kraft/000001/parts/{part}.bak",
        f"kraft/000001/parts/copy/{part}",
        "kraft/000001/segments/0_10.segment",
        "kraft/000001/snapshots/.DS_Store",
        "topics/list.csv",
    ]
    for name in foreign:
        (kraft.store / name).parent.mkdir(parents=True, exist_ok=True)
        (kraft.store / name).write_bytes(b"not ours")
    assert [log["log"] for log in kraft("status", "--json").json["logs"]] == ["kraft"]
    kraft("verify")
    assert kraft("prune", "--keep", "5s", "--yes", "--json").json["timelines"][0]["done"]["objects"]
    StoredKraft(kraft.store, number=2).fill()
    kraft("prune", "kraft", "--remove-timeline", 1, "--yes")
    assert not kraft.positions("snapshot")
    assert all((kraft.store / name).read_bytes() == b"not ours" for name in foreign)


def test_a_bucket_is_verified_and_pruned_as_a_directory_is(bucket_server, tmp_path):
    settings = {"store": bucket_server.store_config(), "kraft": {"metadata_log_dir": metadata_logs.RICH}}
    config = ["--config", write_config(tmp_path / "config.yaml", settings)]
    logkeel("run", "--once", "--assume-committed", *config)
    state = run("show", *config).out
    (pruned,) = run("prune", "--keep", "1s", "--yes", "--json", *config).json["timelines"]
    assert pruned["done"]["objects"] == {"snapshot": 4}
    assert run("verify", "--json", *config).json["timelines"][0]["status"]["snapshots"] == 1
    assert run("show", *config).out == state


def test_a_controller_backup_whose_objects_are_all_gone_is_not_sound(kraft):
    findings, windows = verdict(kraft)
    assert ([finding["kind"] for finding in findings], windows) == (["no_base"], [])
    StoredKraft(kraft.store, number=2).fill()
    kraft("verify")
