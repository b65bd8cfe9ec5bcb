"""The unencrypted objects of a backup that readers with a key refuse, for a person to judge."""

from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass

from logkeel.archive.backup import Backup
from logkeel.archive.encryption.rules import SurveyedObject, by_timeline
from logkeel.base.progress_bar import ProgressBar
from logkeel.errors import ConfigError
from logkeel.stores.protocol import Listed


@dataclass(frozen=True, slots=True, kw_only=True)
class UntrustedTimeline:
    log: str
    timeline: int
    objects: int
    stored_bytes: int
    last_written_at: int
    """By the objects' own headers, in ms."""


@dataclass(frozen=True, slots=True, kw_only=True)
class TrustPlan:
    timelines: list[UntrustedTimeline]
    journals: list[Listed]
    digests: dict[str, str]
    """By key. They are taken before the plan is shown, so nothing that appears afterwards is trusted."""
    already_encrypted: bool
    """The backup has encrypted objects too, so these may not be from before the key."""


async def plan_trust(backup: Backup, bar: ProgressBar) -> TrustPlan:
    if not backup.keyring.ids:
        raise ConfigError("no key is set; name one with --key-file or in encryption.key_files")
    if backup.keyring.required or backup.keyring.turned_off:
        setting = "required" if backup.keyring.required else "turned_off"
        raise ConfigError(f"encryption.{setting} is set, so this would have no effect; unset it first")
    guard = backup.encryption
    objects = await guard.survey.objects()
    await guard.require_known_key(objects)
    plain = [found for found in objects if not found.encryption]
    bar.begin("Reading unencrypted objects", sum(found.stored_size for found in plain))
    digests = {}
    async with aclosing(guard.survey.digests(plain)) as read:
        async for found, digest in read:
            digests[found.key] = digest
            bar.advance(found.stored_size)
    journals = await backup.journals.unsigned()
    digests |= {listed.key: digest for listed, digest in journals.items()}
    untrusted = {key: digests[key] for key in await guard.untrusted(digests)}
    return TrustPlan(
        timelines=_by_timeline([found for found in plain if found.key in untrusted]),
        journals=[listed for listed in journals if listed.key in untrusted],
        digests=untrusted,
        already_encrypted=len(plain) < len(objects),
    )


def _by_timeline(objects: Sequence[SurveyedObject]) -> list[UntrustedTimeline]:
    return [
        UntrustedTimeline(
            log=log,
            timeline=number,
            objects=len(own),
            stored_bytes=sum(found.stored_size for found in own),
            last_written_at=max(found.written_at for found in own),
        )
        for (log, number), own in by_timeline(objects).items()
    ]
