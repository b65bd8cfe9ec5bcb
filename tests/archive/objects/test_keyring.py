"""`encryption.required`: what someone without the key wrote is refused, and changes nothing."""

import shutil
from asyncio import sleep
from dataclasses import replace

import pytest

from logkeel.archive.objects import envelope
from logkeel.archive.objects.header import GapKind, GapNote
from logkeel.archive.objects.keyring import Keyring, generate_key
from logkeel.archive.objects.keys import TIMELINE_FILE, Kind
from logkeel.archive.objects.ranges import Span
from logkeel.archive.objects.runs import run_of
from logkeel.archive.writing.writer import Writer
from logkeel.errors import NotEncrypted
from tests.support.builders.archive_model import Scene, virtual
from tests.support.builders.backups import run
from tests.support.cli import write_config
from tests.support.machine import ROOT

KEY = b"k" * 32
STRICT = Keyring([KEY], required=True)
OFF = Keyring([KEY], turned_off=True)
FORMAT_1 = ROOT / "tests" / "data" / "format-1"
both_kinds = pytest.mark.parametrize("controller", [True, False])


async def backed_up(scene, keyring):
    daemon = scene.daemon(keyring=keyring)
    await scene.produce(10, every=1.5)
    await sleep(5)
    return daemon


@both_kinds
@virtual
async def test_a_backup_that_was_always_encrypted_is_written_merged_and_read(controller):
    scene = Scene(controller=controller, consolidate_interval=60, grace=0)
    daemon = await backed_up(scene, STRICT)
    await sleep(200)
    assert (scene.keys(".part"), daemon.progress.problems) == ([], {})
    assert await scene.stored(keyring=STRICT) == {0: list(range(10))}


@both_kinds
@pytest.mark.parametrize("lose_timeline_file", [False, True])
@virtual
async def test_an_unencrypted_backup_is_neither_continued_nor_left_for_a_new_timeline(
    controller, lose_timeline_file
):
    scene = Scene(controller=controller)
    await (await backed_up(scene, None)).stop()
    if lose_timeline_file:
        scene.bucket.delete(scene.keys(TIMELINE_FILE)[0])
    before = dict(scene.bucket.objects)
    daemon = await backed_up(scene, STRICT)
    assert "is not encrypted" in daemon.progress.problems["attach"]
    assert scene.bucket.objects == before


@both_kinds
@virtual
async def test_an_unencrypted_part_is_named_and_not_merged_and_work_resumes_without_it(controller):
    scene = Scene(controller=controller, consolidate_interval=60, grace=0)
    daemon = await backed_up(scene, STRICT)
    batches = (batch.framed() for batch in scene.history.between(0, 4, 7))
    keyless = Writer(await scene.timeline(keyring=OFF))
    stray = await keyless.upload(
        await keyless.seal_runs(Kind.PART, [run_of(Span(partition=0, start=4, end=7), batches)], 0)
    )
    before = dict(scene.bucket.objects)
    await sleep(200)
    assert stray.key in daemon.progress.problems["maintenance" if controller else "listing"]
    assert scene.bucket.objects == before
    with pytest.raises(NotEncrypted, match=stray.key):
        await scene.stored(keyring=STRICT)
    assert await scene.stored(keyring=OFF) == {0: list(range(10))}

    scene.bucket.delete(stray.key)
    await sleep(200)
    assert (scene.keys(".part"), daemon.progress.problems) == ([], {})


@virtual
async def test_a_gap_whose_header_only_claims_to_be_encrypted_moves_no_floor():
    scene = Scene()
    await (await backed_up(scene, STRICT)).stop()
    gap = await Writer(await scene.timeline(keyring=OFF)).write_gap(
        [Span(partition=0, start=0, end=5)], GapNote(kind=GapKind.PRUNED)
    )
    # The key's id is in every header, so anyone can name it.
    other, claim = Keyring([b"x" * 32]), STRICT.fresh()
    other._keys = {claim.key_id: b"x" * 32}
    runs = envelope.unseal(scene.bucket.objects[gap.key], Keyring()).runs
    scene.bucket.objects[gap.key] = envelope.seal(
        replace(gap.header, encryption=claim), [[run] for run in runs], other
    )

    catalog = await (await scene.timeline(keyring=STRICT)).scan()
    assert (catalog.pruned, [entry.key for entry in catalog.damaged]) == ({}, [gap.key])


def test_the_setting_makes_commands_refuse_only_what_is_in_the_clear(tmp_path, monkeypatch):
    monkeypatch.setenv("LOGKEEL_ENCRYPTION__REQUIRED", "true")
    key = ("--key-file", FORMAT_1 / "key")
    run("verify", "events", "--store", FORMAT_1 / "encrypted", *key)
    export = ("export", "events", "--to", tmp_path / "out", "--store", FORMAT_1 / "plain")
    assert "is not encrypted, and encryption.required is set" in run(*export, *key, status=1).err
    assert not (tmp_path / "out").exists()
    assert "no key is" in run(*export, status=2).err


def test_doctor_fails_a_backup_that_the_setting_refuses(tmp_path):
    shutil.copytree(FORMAT_1 / "plain", tmp_path / "store")
    (tmp_path / "key").write_text(generate_key())
    config = {
        "store": {"url": tmp_path / "store"},
        "http": {"listen": "off"},
        "encryption": {"key_files": [tmp_path / "key"], "required": True},
    }
    report = run(
        "doctor", "--json", "--config", write_config(tmp_path / "config.yaml", config), status=2
    ).json
    (check,) = (check for check in report["checks"] if check["name"] == "encryption.backup")
    assert (check["outcome"], "is not encrypted" in check["detail"]) == ("failed", True)
