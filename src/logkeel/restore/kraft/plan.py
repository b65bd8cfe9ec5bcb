"""What was asked of a restore, and what was decided. These classes are the plan file's JSON."""

from dataclasses import dataclass, field, fields
from enum import StrEnum, auto

from logkeel.base.listing import listed
from logkeel.errors import UsageError
from logkeel.formats.kafka.kraft_files import snapshot_name
from logkeel.replay.points import Point
from logkeel.restore.entries import Entry
from logkeel.restore.kraft.hold import KnownEnd

PLAN_VERSION = 2


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    """With nothing set: the end of the only timeline, for the voters that it had."""

    timeline: int | None = None
    at: int | None = None
    at_text: str | None = None
    """As it was typed: "10m ago" is another moment on each host."""
    before_offset: int | None = None
    drop_offsets: tuple[int, ...] = ()
    replay_from: int | None = None
    """No snapshot past this offset is trusted."""
    salvage: tuple[str, ...] = ()
    voters: tuple[str, ...] = ()
    adopt: tuple[str, ...] = ()
    adopt_all: bool = False
    empty_brokers: tuple[int, ...] = ()

    @property
    def point(self) -> Point:
        return Point(timeline=self.timeline, at=self.at, before_offset=self.before_offset)


@dataclass(frozen=True, slots=True, kw_only=True)
class Position:
    offset: int
    epoch: int


@dataclass(frozen=True, slots=True, kw_only=True)
class PlannedVoter:
    id: int
    directory_id: str | None = None
    """None in a static quorum, where any will do."""
    endpoints: tuple[str, ...] = ()
    is_broker: bool = False


class StrayReason(StrEnum):
    NO_TOPIC_ID = auto()
    OTHER_TOPIC_ID = auto()
    UNKNOWN_TOPIC = auto()
    UNKNOWN_PARTITION = auto()
    NOT_A_REPLICA = auto()


@dataclass(frozen=True, slots=True, kw_only=True)
class Stray:
    """A partition that brokers hold and the restored metadata does not give them."""

    topic: str
    partition: int
    brokers: tuple[int, ...]
    reason: StrayReason
    paths: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Rename:
    """Of a directory that a broker has set aside and that is wanted again, or of one that is in its way."""

    broker: int
    path: str
    to: str
    stale_indexes: tuple[str, ...] = ()
    """To be removed first. A broker never closes a stray, so its last time index stays padded with zeros.
    After a clean shutdown Kafka takes those for the records' time, and retention deletes them at once."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Source:
    """Where the restored state comes from."""

    timeline: int
    cluster_id: str
    backup_end: int
    backup_written_at: int
    backup_cut: int
    """The backup's share of the state ends before this offset."""
    cut: int
    """The same, with what was salvaged."""
    cut_timestamp: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    version: int = PLAN_VERSION
    made_at: int
    request: Request
    source: Source
    far: Position
    dynamic: bool
    voters: tuple[PlannedVoter, ...]
    """Empty if a static quorum's backup does not name them."""
    old_voters: tuple[int, ...]
    key_id: str | None
    """Of the backup's key that seals the plan."""
    contents: dict[str, int] = field(default_factory=dict)
    brokers: tuple[int, ...] = ()
    retired: tuple[int, ...] = ()
    """Those of `brokers` that were fenced and hold nothing. Nobody waits for them."""
    known_through: int = 0
    """A running broker that has applied no offset from here on takes no harm, unless it must be down."""
    staying: tuple[int, ...] = ()
    """Brokers that were asked, and may stay up."""
    must_be_down: tuple[int, ...] = ()
    """Brokers that would or might take harm if they ran."""
    stops_all: bool = False
    """No broker at all may run."""
    stop_reasons: tuple[Entry, ...] = ()
    restarts: tuple[Entry, ...] = ()
    evidence: tuple[Entry, ...] = ()
    learned: tuple[Entry, ...] = ()
    undone: tuple[Entry, ...] = ()
    edits: tuple[Entry, ...] = ()
    warnings: tuple[Entry, ...] = ()
    held: int = 0
    strays: tuple[Stray, ...] = ()
    renames: tuple[Rename, ...] = ()
    old_strays: tuple[str, ...] = ()
    """Names of directories that were already set aside, or marked for deletion, when the plan was made."""
    reached: dict[str, dict[int, KnownEnd]] = field(default_factory=dict)
    """By topic and partition, of those that are known to have had a record."""
    with_records: tuple[str, ...] = ()
    """Topics that were seen to hold records."""
    snapshot_sha256: str = ""

    @property
    def summary(self) -> str:
        nouns = {
            name: name.replace("_", " ").replace("acl", "ACL").replace("scram", "SCRAM")
            for name in self.contents
        }
        return ", ".join(f"{n} {nouns[name][: -1 if n == 1 else None]}" for name, n in self.contents.items())

    @property
    def snapshot_name(self) -> str:
        return snapshot_name(self.far.offset, self.far.epoch)

    def voter(self, node_id: int) -> PlannedVoter:
        for voter in self.voters:
            if voter.id == node_id:
                return voter
        if not self.voters:
            return PlannedVoter(id=node_id, is_broker=node_id in self.brokers)
        raise UsageError(
            f"node {node_id} is not a voter: they are {listed([voter.id for voter in self.voters])}. "
            "A broker needs no restore. To change the voters, name each with --voter in a new plan"
        )


_FLAGS = {"drop_offsets": "--drop-offset", "voters": "--voter", "empty_brokers": "--empty-broker"}


def require_agreement(plan: Plan, given: Request) -> None:
    """Every host may repeat the options that made the plan, or leave them out."""
    for name in (each.name for each in fields(Request)):
        wanted, planned = getattr(given, name), getattr(plan.request, name)
        if name == "timeline":
            planned = plan.source.timeline
        if wanted is None or wanted is False or wanted == () or wanted == planned or name == "at_text":
            continue
        if name == "at":
            if given.at_text is not None and given.at_text == plan.request.at_text:
                continue
            planned = plan.request.at_text
        if name == "salvage" and set(wanted) <= set(planned):
            continue
        flag = _FLAGS.get(name, "--" + name.replace("_", "-"))
        had = listed(planned) if isinstance(planned, tuple) else planned
        made = f"without {flag}" if had in (None, "") or had is False else f"with {flag} {had}"
        raise UsageError(
            f"{flag} contradicts the plan, which was made {made}. Leave the option out to follow the plan, "
            "or make a new plan in another file and restore every voter from that"
        )
