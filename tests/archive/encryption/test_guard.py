"""An encrypted backup stays so, whatever someone without the key writes to its store or deletes from it."""

import hmac
import json
import shutil
from asyncio import sleep
from dataclasses import replace

import pytest

from logkeel.archive.encryption.record import RECORDS, encode_record, record_key
from logkeel.archive.heartbeats import HEARTBEATS
from logkeel.archive.objects import envelope
from logkeel.archive.objects.header import GapKind, GapNote
from logkeel.archive.objects.keyring import Keyring, generate_key
from logkeel.archive.objects.keys import Kind
from logkeel.archive.objects.ranges import Span
from logkeel.archive.objects.runs import run_of
from logkeel.archive.objects.timeline_file import decode_timeline, encode_timeline
from logkeel.archive.writing.writer import Writer
from logkeel.base.progress_bar import NoProgressBar
from logkeel.errors import KeyUnavailable, NotEncrypted
from logkeel.inspection.unencrypted import plan_trust
from tests.simulation.cluster import History
from tests.support.builders.archive_model import Scene, virtual
from tests.support.builders.backups import files_in, run
from tests.support.cli import write_config
from tests.support.machine import RECORDED
from tests.support.stores.servers import documented_policy

KEY, NEW = b"k" * 32, b"n" * 32
KEYED, OFF = Keyring([KEY]), Keyring([KEY], turned_off=True)
FORMAT_1, RICH = RECORDED / "format-1", RECORDED / "kraft-rich" / "log-dir"
both_kinds = pytest.mark.parametrize("controller", [True, False])


def records(scene):
    return scene.bucket.keys(RECORDS)


def delete(scene, keys):
    for key in keys:
        scene.bucket.delete(key)


async def backed_up(scene, keyring, count=5):
    """Returns what went wrong."""
    daemon = scene.daemon(keyring=keyring)
    await scene.produce(count, every=1.5)
    await sleep(5)
    problems = dict(daemon.progress.problems)
    await daemon.stop()
    return problems


async def trust(scene, keyring=KEYED):
    backup = scene.backup(keyring)
    plan = await plan_trust(backup, NoProgressBar())
    await backup.encryption.record(plan.digests)
    return plan


async def mixed(scene):
    """Offsets 0 to 4 are from before the key, and 5 to 9 are encrypted."""
    await backed_up(scene, None)
    await trust(scene)
    assert await backed_up(scene, KEYED) == {}


def reseal(scene, key, keyring, **changes):
    contents = envelope.unseal(scene.bucket.objects[key], KEYED)
    header = replace(contents.header, **changes)
    scene.bucket.objects[key] = envelope.seal(header, [[run] for run in contents.runs], keyring)


def as_release_0_1_0(scene):
    delete(scene, records(scene))
    for key, data in list(scene.bucket.objects.items()):
        if not key.endswith(".json") and (encryption := envelope.read_header(data).encryption):
            reseal(
                scene, key, KEYED, encryption=replace(KEYED.fresh(), recorded=False, key_id=encryption.key_id)
            )


async def add_plain_part(scene, start, end, **changes):
    batches = (batch.framed() for batch in scene.history.between(0, start, end))
    writer = Writer(await scene.timeline(keyring=OFF))
    part = await writer.seal_runs(Kind.PART, [run_of(Span(partition=0, start=start, end=end), batches)], 0)
    await writer.upload(part)
    reseal(scene, part.entry.key, OFF, **changes)
    return part.entry.key


@both_kinds
@pytest.mark.parametrize("history", ["always encrypted", "mixed"])
@pytest.mark.parametrize("lose_records", [False, True])
@virtual
async def test_an_added_unencrypted_part_is_refused_and_never_merged(controller, history, lose_records):
    scene = Scene(controller=controller, consolidate_interval=60, grace=0)
    await (mixed(scene) if history == "mixed" else backed_up(scene, KEYED, 10))
    await scene.produce(2)
    stray = await add_plain_part(scene, 10, 12, written_at=1)
    if lose_records:
        delete(scene, records(scene))
    with pytest.raises(NotEncrypted):
        await scene.stored(keyring=KEYED)

    daemon = scene.daemon(keyring=KEYED)
    await sleep(200)
    assert daemon.progress.problems and stray in scene.bucket.objects
    assert not any(stray.encode() in scene.bucket.objects[key] for key in records(scene))
    with pytest.raises(NotEncrypted):
        await scene.stored(keyring=KEYED)


@both_kinds
@virtual
async def test_a_trusted_object_cannot_be_replaced_under_its_name(controller):
    scene = Scene(controller=controller)
    await mixed(scene)
    assert await scene.stored(keyring=KEYED) == {0: list(range(10))}
    first = scene.keys(".part")[0]
    reseal(scene, first, OFF, captured_at=1)
    with pytest.raises(NotEncrypted, match=first):
        await scene.stored(keyring=KEYED)


@virtual
async def test_a_damaged_object_from_before_the_key_is_repaired():
    scene = Scene(consolidate_interval=60, grace=0)
    await mixed(scene)
    scene.flip(scene.keys(".part")[0])
    daemon = scene.daemon(keyring=KEYED)
    await sleep(400)
    assert daemon.progress.problems == {}
    assert await scene.stored(keyring=Keyring([KEY], required=True)) == {0: list(range(10))}


@pytest.mark.parametrize("forgery", ["altered", "signed with another key"])
@virtual
async def test_a_forged_record_trusts_nothing(forgery):
    scene = Scene()
    await backed_up(scene, KEYED)
    await scene.produce(2)
    stray = await add_plain_part(scene, 5, 7)
    listing = {stray: envelope.digest_of(scene.bucket.objects[stray])}
    (real,) = records(scene)
    if forgery == "altered":
        scene.bucket.objects[real] = scene.bucket.objects[real].replace(b"{}", json.dumps(listing).encode())
    else:
        other = Keyring([NEW])
        for claimed in (KEYED, other):
            await scene.backup().store.put(
                record_key(claimed.ids[0], 1), encode_record(listing, other, other.ids[0])
            )
    with pytest.raises(NotEncrypted, match=stray):
        await scene.stored(keyring=KEYED)


@virtual
async def test_an_unencrypted_gap_moves_no_floor():
    scene = Scene()
    await backed_up(scene, KEYED)
    writer = Writer(await scene.timeline(keyring=OFF))
    gap = await writer.write_gap([Span(partition=0, start=0, end=3)], GapNote(kind=GapKind.PRUNED))
    with pytest.raises(NotEncrypted, match=gap.key):
        await (await scene.timeline(keyring=KEYED)).scan()


@both_kinds
@virtual
async def test_a_wholly_unencrypted_store_is_trusted_only_by_a_person(controller):
    """It may as well be an encrypted one that was emptied and filled again."""
    scene = Scene(controller=controller)
    await backed_up(scene, None)
    before = dict(scene.bucket.objects)
    daemon = scene.daemon(keyring=KEYED)
    await scene.produce(5, every=1.5)
    assert list(daemon.progress.problems) == ["attach"] and scene.bucket.objects == before
    with pytest.raises(NotEncrypted):
        await scene.stored(keyring=KEYED)

    await trust(scene)
    await sleep(30)
    assert (daemon.progress.problems, daemon.progress.timeline) == ({}, 1)
    assert await scene.stored(keyring=KEYED) == {0: list(range(10))}


@pytest.mark.parametrize("left", ["everything", "the record", "the objects", "objects of 0.1.0"])
@pytest.mark.parametrize("keyring", [Keyring(), Keyring([NEW])], ids=["no key", "another key"])
@virtual
async def test_a_daemon_without_the_key_stores_no_new_log(left, keyring):
    encrypted, scene = Scene(), Scene(controller=False)
    scene.bucket = encrypted.bucket
    await backed_up(encrypted, KEYED)
    if left == "objects of 0.1.0":
        as_release_0_1_0(scene)
    delete(
        scene, {"the record": scene.bucket.keys(encrypted.log), "the objects": records(scene)}.get(left, [])
    )
    before = dict(scene.bucket.objects)
    assert KEYED.ids[0] in (await backed_up(scene, keyring))["attach"]
    assert scene.bucket.objects == before


@virtual
async def test_a_running_daemon_without_the_key_stops_writing():
    scene = Scene()
    daemon = scene.daemon()
    await scene.produce(3, every=1.5)
    await trust(scene)
    await sleep(300)
    before = dict(scene.bucket.objects)
    await scene.produce(3, every=1.5)
    assert KEYED.ids[0] in daemon.progress.problems["write"]
    assert scene.bucket.objects == before


@virtual
async def test_a_running_daemon_writes_a_deleted_record_again():
    scene = Scene(consolidate_interval=10_000)
    await mixed(scene)
    scene.daemon(keyring=KEYED)
    await sleep(5)
    delete(scene, records(scene))
    await sleep(300)
    await scene.produce(1, every=5)
    assert await scene.stored(keyring=KEYED) == {0: list(range(11))}


@virtual
async def test_a_new_key_takes_over_the_trust_of_the_old_one():
    scene = Scene()
    await backed_up(scene, None)
    await trust(scene)
    with pytest.raises(NotEncrypted, match=KEYED.ids[0]):
        await scene.stored(keyring=Keyring([NEW]))
    with pytest.raises(KeyUnavailable):
        await trust(scene, Keyring([NEW]))
    await backed_up(scene, Keyring([NEW, KEY]))
    assert await scene.stored(keyring=Keyring([NEW])) == {0: list(range(10))}


@both_kinds
@virtual
async def test_encryption_is_left_by_a_setting_and_can_be_taken_up_again(controller):
    scene = Scene(controller=controller)
    await backed_up(scene, KEYED)
    assert await backed_up(scene, OFF) == {}
    assert envelope.read_header(scene.bucket.objects[scene.keys(".part")[-1]]).encryption is None
    assert await scene.stored(keyring=OFF) == {0: list(range(10))}
    with pytest.raises(NotEncrypted):
        await scene.stored(keyring=KEYED)

    assert (await trust(scene)).already_encrypted
    assert await backed_up(scene, KEYED) == {}
    assert await scene.stored(keyring=KEYED) == {0: list(range(15))}


@both_kinds
@virtual
async def test_a_mixed_backup_of_0_1_0_opens_and_the_first_daemon_records_it(controller):
    scene = Scene(controller=controller)
    await mixed(scene)
    as_release_0_1_0(scene)
    assert await scene.stored(keyring=KEYED) == {0: list(range(10))}

    assert await backed_up(scene, KEYED, 0) == {}
    assert await scene.stored(keyring=KEYED) == {0: list(range(10))}
    backdated = await add_plain_part(scene, 0, 7, written_at=1)
    with pytest.raises(NotEncrypted, match=backdated):
        await scene.stored(keyring=KEYED)


@both_kinds
@pytest.mark.parametrize(
    ("history", "start", "end", "changes"),
    [("mixed", 10, 12, {"written_at": 1}), ("mixed", 0, 7, {}), ("always encrypted", 0, 7, {})],
    ids=["past the end", "written later", "encrypted from the start"],
)
@virtual
async def test_what_0_1_0_cannot_have_written_is_refused_in_its_backups(
    controller, history, start, end, changes
):
    scene = Scene(controller=controller)
    await (mixed(scene) if history == "mixed" else backed_up(scene, KEYED, 10))
    await scene.produce(2, every=1)
    stray = await add_plain_part(scene, start, end, **changes)
    if history == "always encrypted":
        reseal(scene, scene.keys(".part")[-1], KEYED, written_at=2**50)
    as_release_0_1_0(scene)
    with pytest.raises(NotEncrypted, match=stray):
        await scene.stored(keyring=KEYED)


@virtual
async def test_an_unencrypted_timeline_after_an_encrypted_one_of_0_1_0_is_refused():
    scene = Scene(controller=False)
    await backed_up(scene, KEYED)
    scene.cluster.histories.append(History(1, controller=False))
    await backed_up(scene, OFF)
    as_release_0_1_0(scene)
    with pytest.raises(NotEncrypted):
        await scene.stored(2, keyring=KEYED)


@pytest.mark.parametrize("forgery", ["marks stripped", "the key was rotated"])
@virtual
async def test_a_backup_cannot_be_passed_off_as_one_of_0_1_0(forgery):
    scene = Scene()
    await mixed(scene)
    keyring = KEYED
    if forgery == "the key was rotated":
        as_release_0_1_0(scene)
        keyring = Keyring([NEW, KEY])
    else:
        delete(scene, records(scene))
        forger = Keyring([NEW])
        forger._keys = {KEYED.ids[0]: NEW}
        for key in scene.keys(".part")[5:] + scene.keys(".context") + scene.keys(".snapshot"):
            if encryption := envelope.read_header(scene.bucket.objects[key]).encryption:
                reseal(scene, key, forger, encryption=replace(encryption, recorded=False))
    with pytest.raises(NotEncrypted):
        await scene.stored(keyring=keyring)


@virtual
async def test_a_record_is_as_the_format_describes():
    scene = Scene()
    await backed_up(scene, None)
    plain = {key: data[-32:].hex() for key, data in scene.bucket.objects.items() if not key.endswith(".json")}
    await trust(scene)
    (data,) = (scene.bucket.objects[key] for key in records(scene))
    signing_key = hmac.digest(KEY, b"logkeel encryption record", "sha256")
    signature = hmac.digest(signing_key, data.rpartition(b',\n  "hmac": "')[0], "sha256").hex()
    assert json.loads(data) == {"version": 1, "unencrypted": plain, "hmac": signature}


def test_logs_that_0_1_0_stored_with_and_without_a_key_open_together(tmp_path):
    store = shutil.copytree(FORMAT_1 / "encrypted", tmp_path / "store")
    shutil.rmtree(store / "topics")
    shutil.copytree(FORMAT_1 / "plain" / "topics", store / "topics")
    before = files_in(store)
    export = ("export", "events", "--format", "jsonl", "--to", "-", "--store")
    key = ("--key-file", FORMAT_1 / "key")
    timelines = run("verify", "--json", "--store", store, *key, status=1).json["timelines"]
    assert [finding["kind"] for each in timelines for finding in each["findings"]] == ["gap"]
    assert run(*export, store, *key).out == run(*export, FORMAT_1 / "plain").out != ""
    assert files_in(store) == before


def test_the_commands_turn_encryption_on_and_off(tmp_path, monkeypatch):
    (tmp_path / "a,b").mkdir()
    (tmp_path / "a,b" / "key").write_text(generate_key())
    store, key = ("--store", tmp_path / "store"), ("--key-file", tmp_path / "a,b" / "key")
    back_up = ("run", "--once", "--assume-committed", "--metadata-log-dir", RICH, *store)
    run(*back_up)
    plain = files_in(tmp_path / "store")
    run(*back_up, *key, status=1)
    run("verify", *store, *key, status=1)
    run("trust-unencrypted", "--yes", *store, status=2)
    run("trust-unencrypted", "--dry-run", *store, *key)
    run("trust-unencrypted", *store, *key, stdin="n\n", status=1)
    assert files_in(tmp_path / "store") == plain

    for _ in range(2):
        run("trust-unencrypted", "--yes", *store, *key)
    run(*back_up, *key)
    run("verify", *store, *key)
    added = sorted(name.split("/")[0] + "/" for name in files_in(tmp_path / "store").keys() - plain)
    assert added == [HEARTBEATS, RECORDS]
    run(*back_up, status=2)
    monkeypatch.setenv("LOGKEEL_ENCRYPTION__TURNED_OFF", "true")
    run(*back_up)


@pytest.mark.parametrize("keyring", [Keyring(), KEYED], ids=["plain", "encrypted"])
@virtual
async def test_notes_in_a_reserved_folder_do_not_count_as_objects(keyring):
    scene = Scene()
    await scene.backup().store.put("restore-plans/000001/note.json", b"{}")
    assert await backed_up(scene, keyring) == {}
    assert await scene.backup(keyring).logs() == [scene.log]
    assert await scene.stored(keyring=keyring) == {0: list(range(5))}


@pytest.mark.parametrize("log", ["kraft", "topics/events"])
def test_a_later_start_in_the_timeline_file_hides_nothing(tmp_path, log):
    store = shutil.copytree(FORMAT_1 / "encrypted", tmp_path / "store")
    path = store / log / "000001" / "timeline.json"
    options = ("--store", store, "--key-file", FORMAT_1 / "key")
    export = ("export", "events", "--format", "jsonl", "--to", "-", *options)
    whole = run(*export).out
    path.write_bytes(encode_timeline(replace(decode_timeline(path.read_bytes()), starts={0: 5})))
    assert f"{log}/000001/timeline.json" in run("verify", *options, status=1).err
    run(*export, status=0 if log == "kraft" else 1)
    path.unlink()
    assert run(*export).out == whole != ""


def test_a_bucket_stays_encrypted_under_the_documented_policy(minio, tmp_path):
    section = minio.store_config()
    section |= minio.temporary_keys(documented_policy(section))
    store = ("--config", write_config(tmp_path / "config.yaml", {"store": section}))
    (tmp_path / "key").write_text(generate_key())
    key = ("--key-file", tmp_path / "key")
    back_up = ("run", "--once", "--assume-committed", *store, "--metadata-log-dir")
    other_cluster = RECORDED / "kraft-dynamic" / "log-dir"
    run(*back_up, RICH)
    run("trust-unencrypted", "--yes", *store, *key)
    run(*back_up, other_cluster, status=2)
    run(*back_up, other_cluster, *key)
    run("verify", *store, *key)
    run("verify", *store, status=2)
