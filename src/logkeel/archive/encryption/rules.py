"""Which unencrypted objects are from before the key, in a backup that 0.1.0 encrypted. No I/O.

That release kept no encryption record, so the answer has to come from the objects. It is asked only where

- the store has no record,
- no object is marked `recorded`, as all are that later releases encrypt, and
- an object without that mark authenticates under the key that writes.

Nobody without the key can bring that about in a backup whose key 0.1.0 never used. Within it, an
unencrypted object is refused unless 0.1.0 could have written it: its daemons did not go on in the clear
after a log's newest batches were encrypted, though during a rolling restart both kinds ran side by side.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from logkeel.archive.objects.header import Encryption
from logkeel.archive.objects.keys import Kind, Name


@dataclass(frozen=True, slots=True, kw_only=True)
class SurveyedObject:
    """One object, as its name and its header describe it."""

    key: str
    log: str
    timeline: int
    name: Name
    stored_size: int
    written_at: int
    encryption: Encryption | None

    @property
    def reach(self) -> int:
        """The furthest position that it speaks of."""
        return max(self.name.position, self.name.end)


def by_timeline(objects: Iterable[SurveyedObject]) -> dict[tuple[str, int], list[SurveyedObject]]:
    """Each log's timelines come oldest first."""
    grouped: dict[tuple[str, int], list[SurveyedObject]] = {}
    for found in sorted(objects, key=lambda found: (found.log, found.timeline)):
        grouped.setdefault((found.log, found.timeline), []).append(found)
    return grouped


def from_before_the_key(
    objects: Sequence[SurveyedObject], authentic: Sequence[SurveyedObject], key_id: str
) -> set[str]:
    """The keys of those unencrypted objects. `authentic` are encrypted ones that were read whole."""
    if any(found.encryption and found.encryption.recorded for found in objects):
        return set()
    if not any(found.encryption and found.encryption.key_id == key_id for found in authentic):
        return set()
    proofs = by_timeline(authentic)
    encrypted_logs: set[str] = set()
    trusted: set[str] = set()
    for (log, number), own in by_timeline(objects).items():
        plain = [found for found in own if not found.encryption]
        if log in encrypted_logs:
            continue
        if any(found.encryption and found.name.kind.holds_batches for found in own):
            encrypted_logs.add(log)
            plain = _before_encrypted(plain, own, proofs.get((log, number), []))
        trusted.update(found.key for found in plain)
    return trusted


def _before_encrypted(
    plain: Sequence[SurveyedObject], timeline: Sequence[SurveyedObject], authentic: Sequence[SurveyedObject]
) -> list[SurveyedObject]:
    first_encrypted = min(found.written_at for found in timeline if found.encryption)
    if not authentic or all(found.written_at > first_encrypted for found in plain):
        return []  # the timeline was encrypted from its start
    end = max(found.reach for found in authentic)
    last_encrypted = max(found.written_at for found in authentic)
    return [
        found
        for found in plain
        # A side file is filed under the source's end, which capture may not have reached.
        if (found.reach <= end or found.name.kind is Kind.CONTEXT) and found.written_at <= last_encrypted
    ]
