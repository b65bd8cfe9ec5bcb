"""How far ahead the snapshot goes.

It must be past all that any node has seen, which is more than the store shows. The fixed margin covers
what was never backed up. The random one keeps two plans from one store apart, so that nodes restored by
different plans never take each other's snapshot for their own.
"""

import random
from collections.abc import Iterable

from logkeel.archive.reading.timeline import ObjectDamaged, Timeline
from logkeel.archive.rules.catalog import Catalog
from logkeel.errors import ObjectMissing, Refused
from logkeel.kafka.controllers.quorum import QuorumState
from logkeel.replay.points import end_of
from logkeel.restore.kraft.plan import Position

EPOCH_MARGIN = 1_000_000
"""A candidate without a quorum burns about 60,000 epochs a day."""
OFFSET_MARGIN = 1_000_000_000
"""An idle cluster writes 172,800 offsets a day, and one that fences a broker writes one per partition."""
LAST_EPOCH = 2**31 - 1 - EPOCH_MARGIN
"""The restored quorum needs epochs of its own."""
LAST_OFFSET = 2**62


def far_position(
    seen: Iterable[Position], *, unreadable: int = 0, chance: random.Random | None = None
) -> Position:
    """`unreadable` counts timelines that tell nothing. Each may have begun with a leap of its own."""
    chance = chance or random.SystemRandom()
    seen = list(seen)
    margins = 1 + 3 * unreadable
    top = max(position.epoch for position in seen)
    lowest_epoch = top + margins * EPOCH_MARGIN
    lowest_offset = max(position.offset for position in seen) + margins * OFFSET_MARGIN
    if lowest_epoch + EPOCH_MARGIN > LAST_EPOCH or lowest_offset > LAST_OFFSET:
        raise Refused(
            f"the store or a salvaged directory has reached epoch {top} and offset "
            f"{max(position.offset for position in seen)}, too near the end of Kafka's numbers (2147483647 "
            "for epochs) to leap past safely. If that comes from another cluster's timeline, restore from a "
            "copy of the store without it"
        )
    return Position(
        offset=lowest_offset + chance.randrange(OFFSET_MARGIN + 1),
        epoch=lowest_epoch + chance.randrange(EPOCH_MARGIN + 1),
    )


def continues_from(quorum: QuorumState, far: Position) -> bool:
    """Whether this is the quorum that a snapshot at `far` has restored."""
    return far.epoch < quorum.leader_epoch < far.epoch + EPOCH_MARGIN and far.offset < quorum.high_watermark


async def tip_of(timeline: Timeline, catalog: Catalog) -> Position:
    """The furthest that a timeline is known to have come, by damaged objects' names too."""
    origin = catalog.info.origin
    everything = [*catalog.entries, *catalog.damaged]
    epochs = [origin.epoch if origin else 0, *(entry.name.epoch for entry in catalog.snapshots)]
    for entry in sorted(catalog.objects, key=lambda entry: entry.name.end, reverse=True):
        try:
            header = await timeline.header(entry)
        except ObjectDamaged:
            continue
        except ObjectMissing:
            rescanned = await timeline.scan()
            if entry in rescanned.objects:
                raise
            return await tip_of(timeline, rescanned)
        epochs += (epoch for section in header.partitions for epoch, _ in section.epochs)
        break
    offsets = [end_of(catalog)[0], origin.end if origin else 0, *(entry.name.end for entry in everything)]
    return Position(offset=max(offsets), epoch=max(epochs))
