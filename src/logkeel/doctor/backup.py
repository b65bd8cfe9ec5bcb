"""The backup that the store holds already: whether this configuration can read it and go on with it."""

from contextlib import suppress
from dataclasses import dataclass

from logkeel.archive.backup import Backup
from logkeel.archive.reading.timeline import ObjectDamaged, Timeline
from logkeel.archive.rules.catalog import Catalog
from logkeel.archive.writing.gaps import unaccepted_gaps
from logkeel.base.checks import Check, failed, passed, skipped, warned
from logkeel.base.listing import listed
from logkeel.base.tasks import fetch_all
from logkeel.doctor.facts import Facts
from logkeel.errors import KeyUnavailable, NotEncrypted, ObjectMissing, UnsupportedVersion

_KEYS = "encryption.backup"
_ADD_KEY = "Add that key's file to encryption.key_files. The first key writes, and all of them read."


@dataclass(frozen=True, slots=True, kw_only=True)
class _Sample:
    log: str
    key_id: str | None
    latest: bool
    """It is the last object of its log, which a daemon must be able to read before it goes on."""


async def backup_checks(backup: Backup, keys_loaded: bool, facts: Facts) -> list[Check]:
    unreadable: list[str] = []
    with_gaps: set[str] = set()

    async def survey(log: str) -> list[_Sample]:
        found = await backup.timelines(log)
        unreadable.extend(found.unreadable)
        if found.readable:
            facts.stored_cluster_ids[log] = found.readable[-1].info.identity.cluster_id
        samples = []
        for timeline in found.readable:
            catalog = await timeline.scan()
            with_gaps.update([log] if unaccepted_gaps(catalog) else [])
            samples += await _samples(timeline, catalog, timeline is found.readable[-1])
        return samples

    try:
        samples = [sample for some in await fetch_all(await backup.logs(), survey) for sample in some]
        if keys_loaded:
            await backup.encryption.check_writable()
    except UnsupportedVersion as error:
        return [failed("backup.timelines", str(error), "Upgrade logkeel.")]
    except NotEncrypted as error:
        fix = "Run `logkeel trust-unencrypted` if the object is your own, and delete it if it is not."
        if backup.keyring.required:
            fix = "Unset encryption.required, or start a backup under a new prefix."
        return [failed(_KEYS, str(error), fix)]
    except KeyUnavailable as error:
        return [failed(_KEYS, str(error), _ADD_KEY)]
    logs = list(facts.stored_cluster_ids)
    if unreadable:
        detail = f"nothing is readable in {listed(sorted(unreadable))}"
        summary = warned("backup.timelines", detail, "Run `logkeel verify` to see what can be restored.")
    else:
        detail = f"the store holds {listed(sorted(logs))}" if logs else "the store holds no backup yet"
        summary = passed("backup.timelines", detail)
    checks = [summary]
    if with_gaps:
        fix = "`logkeel accept-gaps --dry-run` tells what is lost."
        checks.append(
            failed("backup.gaps", f"{listed(sorted(with_gaps))} has a gap that nobody has accepted", fix)
        )
    if not samples:
        return checks
    if not keys_loaded:
        return [*checks, skipped(_KEYS, "the keys cannot be read")]
    return [*checks, *_key_checks(samples, backup.keyring.ids)]


async def _samples(timeline: Timeline, catalog: Catalog, newest: bool) -> list[_Sample]:
    """The first and last of its data and of its snapshots. Only `verify` reads every object."""
    kinds = [
        sorted(entries, key=lambda entry: entry.reach)
        for entries in (catalog.objects, catalog.snapshots)
        if entries
    ]
    samples = []
    for entry in {entry.key: entry for kind in kinds for entry in (kind[0], kind[-1])}.values():
        with suppress(ObjectDamaged, ObjectMissing):
            encryption = (await timeline.header(entry)).encryption
            samples.append(
                _Sample(
                    log=timeline.info.log,
                    key_id=encryption.key_id if encryption else None,
                    latest=newest and entry is kinds[0][-1],
                )
            )
    return samples


def _key_checks(samples: list[_Sample], given: list[str]) -> list[Check]:
    findings = []
    for key_id in sorted({sample.key_id for sample in samples if sample.key_id} - set(given)):
        users = [sample for sample in samples if sample.key_id == key_id]
        logs = listed(sorted({sample.log for sample in users}))
        if any(sample.latest for sample in users):
            findings.append(
                failed(_KEYS, f"{logs} is encrypted with key {key_id}, which is not given", _ADD_KEY)
            )
        else:
            detail = f"older objects of {logs} are encrypted with key {key_id}, which is not given"
            findings.append(warned(_KEYS, detail, _ADD_KEY))
    if given and (clear := sorted({sample.log for sample in samples if sample.key_id is None})):
        findings.append(
            warned(
                _KEYS,
                f"{listed(clear)} has objects that were stored without a key",
                "To be rid of them, start a backup under a new prefix.",
            )
        )
    detail = "the keys open the objects sampled" if given else "the objects sampled need no key"
    return findings or [passed(_KEYS, detail)]
