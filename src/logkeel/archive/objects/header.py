"""What an object says about itself. These classes are the stored JSON of docs/internals/format.md."""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Annotated, TypeVar

from pydantic import FailFast, Field

from logkeel.archive.objects.ranges import Span
from logkeel.archive.objects.runs import Epochs, Run, outline

FORMAT_VERSION = 2
PLAIN_VERSION = 1
"""What an object states if format 2 has not changed its kind, so that older releases go on reading it."""

Count = Annotated[int, Field(ge=0)]

_Collection = TypeVar("_Collection")
Many = Annotated[_Collection, FailFast()]
"""For every list and map in stored JSON. A report of each wrong item takes 800 times the size of the text."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Identity:
    """Whose history a timeline holds. The ids are opaque text."""

    cluster_id: str
    topic_id: str | None = None
    batch_format: str
    controller: bool
    """A controller log has one partition, whose bytes never change, and needs a base to be replayed."""

    @property
    def of_redpanda_topic(self) -> bool:
        return self.cluster_id.startswith("redpanda.")

    def admits(self, source: "Identity") -> bool:
        """Whether a timeline of this identity can be the source's.

        An upgrade of Redpanda gives its topics ids. A Kafka topic that gains one needs a timeline under that
        id, by which `restore cluster` finds it.
        """
        anonymous = self.of_redpanda_topic and self.topic_id is None
        return self == (replace(source, topic_id=None) if anonymous else source)


def shown_id(cluster_id: str) -> str:
    """For messages. Kafka accepts any text as a cluster's id, and an empty or padded one would not show."""
    plain = cluster_id and cluster_id.isprintable() and " " not in cluster_id
    return cluster_id if plain else repr(cluster_id)


@dataclass(frozen=True, slots=True, kw_only=True)
class Section(Span):
    """One partition's share of an object's content."""

    size: Count = 0
    records: Count = 0
    epochs: Many[Epochs] = ()
    timestamps: tuple[int, int] | None = None

    @staticmethod
    def of(*chain: Run) -> "Section":
        run = outline(chain)
        return Section(
            partition=run.partition,
            start=run.start,
            end=run.end,
            size=sum(len(each.data) for each in chain),
            records=run.records,
            epochs=run.epochs,
            timestamps=run.timestamps,
        )


class GapKind(StrEnum):
    DROPPED = "dropped"
    """The source dropped these offsets before they were captured."""
    ROUTINE = "routine"
    """The same, where the source does so in normal running and a snapshot holds their effect."""
    TOMBSTONES = "tombstones"
    """Capture paused here for so long that compaction may have removed tombstones unseen."""
    LOST = "lost"
    """They were stored once, vanished from the store, and the source no longer had them."""
    PRUNED = "pruned"
    """Retention removed them."""

    @property
    def alarming(self) -> bool:
        return self not in (GapKind.ROUTINE, GapKind.PRUNED)


@dataclass(frozen=True, slots=True, kw_only=True)
class GapNote:
    kind: GapKind
    detail: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class SnapshotNote:
    ends: Many[dict[int, int]]
    """The snapshot holds the effect of everything below these offsets."""
    timestamp: int
    """The moment that it shows, in ms."""
    pieces: Count = 0
    """How many piece objects hold content that comes before this object's own."""
    baseline: bool = False
    """A topic's snapshot was read from the source, and not folded from the backup."""
    starts: Many[dict[int, int]] = field(default_factory=dict)
    """Of a baseline: where the source's log began."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ContextNote:
    files: Many[tuple[tuple[str, Count], ...]]
    """Each file's name and size, in the order of the content."""
    disk_id: str | None = None
    disk_changed_at: int | None = None
    """When this subject was last found on another disk than before, in ms."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Encryption:
    key_id: str
    salt: str
    recorded: bool = False
    """Its writer keeps encryption records, so the lack of one does not mean that 0.1.0 wrote the backup."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Header:
    version: int = PLAIN_VERSION
    key: str
    """The object's own key below the store's prefix, so that a renamed or swapped object is noticed."""
    log: str
    timeline: int
    identity: Identity
    starts: Many[dict[int, int]] = field(default_factory=dict)
    """Where the timeline began, if past 0. With `identity`, it stands in for a lost `timeline.json`."""
    written_at: int
    captured_at: int
    """When the newest of the content was read from the source, in ms. Merges keep it."""
    partitions: Many[tuple[Section, ...]] = ()
    restore_starts: Many[dict[int, int] | None] = None
    """In a topic's part or segment, by partition: where the last restore in it began. 0.1.0 did not say."""
    gap: GapNote | None = None
    snapshot: SnapshotNote | None = None
    context: ContextNote | None = None
    encryption: Encryption | None = None

    @property
    def content_size(self) -> int:
        return sum(section.size for section in self.partitions)
