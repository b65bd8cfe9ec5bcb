"""What was asked of a cluster's restore, and what was decided. These classes are the plan file's JSON."""

from dataclasses import dataclass, field, fields
from enum import StrEnum
from pathlib import Path

from pydantic import ConfigDict, with_config

from logkeel.archive.objects.runs import Epochs
from logkeel.base.listing import listed
from logkeel.errors import UsageError
from logkeel.metadata.records.ids import Uuid
from logkeel.restore.kraft.plan_file import Restore


@dataclass(frozen=True, slots=True, kw_only=True)
class ClusterRequest:
    """Beside the controllers' `Request`, which holds the point and the voters."""

    leave_out: tuple[str, ...] = ()
    adopt: tuple[str, ...] = ()
    topic_timeline: dict[str, int] = field(default_factory=dict)
    log_dirs: dict[int, int] = field(default_factory=dict)
    separate_metadata: tuple[int, ...] = ()
    skip_damaged: bool = False
    aiven_bucket: str | None = None
    reset_offsets: tuple[str, ...] = ()
    keep_offsets: tuple[str, ...] = ()
    """Both are names or globs of connectors and Streams applications."""
    go_back: bool | None = None
    """Whether to cut where a log's capture stopped long before the rest. None asks."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Directory:
    name: str
    """Below the node's folder. Empty where the node has just this one."""
    id: Uuid


@dataclass(frozen=True, slots=True, kw_only=True)
class Node:
    id: int
    is_controller: bool
    is_broker: bool
    directories: tuple[Directory, ...]
    """The first is for the metadata log."""

    def path(self, root: Path, directory: Directory) -> Path:
        return root / f"node-{self.id}" / directory.name


@with_config(ConfigDict(ser_json_bytes="base64", val_json_bytes="base64"))
@dataclass(frozen=True, slots=True, kw_only=True)
class PartitionLog:
    """What every replica of a partition gets.

    Remote segments hold the offsets from `log_start` to `local_start`, the topic's backup those from there
    to `tail_start`, and `tail` the rest, up to `end`.
    """

    number: int
    log_start: int
    local_start: int
    tail_start: int
    end: int
    epochs: Epochs = ()
    producers: bytes = b""
    """The snapshot of the transactions that are open at `local_start`."""
    checksum: int = 0
    """CRC-32C of the backed-up batches. Each host reads them for itself, and all must get the same."""
    tail: bytes = b""
    remote_segments: tuple[Uuid, ...] = ()
    places: dict[int, Uuid] = field(default_factory=dict)
    """The directory of each replica, by broker."""


class Returns(StrEnum):
    ALL = "all"
    """All that the topic's own backup holds."""
    UNPROVEN = "unproven"
    """The same, with transactions that are not proved whole."""
    UP_TO = "up-to-offset"
    DEFINITION = "definition"
    REBUILT = "rebuilt"


@dataclass(frozen=True, slots=True, kw_only=True)
class TopicPlan:
    name: str
    id: Uuid
    returns: Returns
    detail: str
    timeline: int | None = None
    """Where its records are read from."""
    cut: dict[int, int] = field(default_factory=dict)
    commits: tuple[tuple[int, int], ...] = ()
    """By partition and producer id: the open transactions that an added marker commits."""
    has_undecided: bool = False
    """The backup lacks the markers of some transactions."""
    segment_bytes: int = 0
    retention: dict[str, str | None] = field(default_factory=dict)
    """The settings that are suspended, as they were. None if the topic had the brokers' default."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ClusterPlan:
    request: ClusterRequest
    nodes: tuple[Node, ...]
    topics: tuple[TopicPlan, ...]
    size: int
    """About how many bytes of records all nodes get together."""

    def node(self, node_id: int) -> Node:
        for node in self.nodes:
            if node.id == node_id:
                return node
        raise UsageError(f"the cluster has no node {node_id}: they are {listed([n.id for n in self.nodes])}")


@dataclass(frozen=True, slots=True, kw_only=True)
class ClusterRestore:
    controllers: Restore
    plan: ClusterPlan
    logs: dict[str, tuple[PartitionLog, ...]]
    """By topic. A partition that is absent starts empty."""


def require_same_options(plan: ClusterPlan, given: ClusterRequest) -> None:
    """Every host may repeat the options that made the plan, or leave them out."""
    for name in (each.name for each in fields(ClusterRequest)):
        stated = given.go_back is not None if name == "go_back" else getattr(given, name)
        if stated and getattr(given, name) != getattr(plan.request, name):
            raise UsageError(
                f"--{name.replace('_', '-')} contradicts the plan. Leave the option out to follow the plan, "
                "or make a new plan in another file and restore every node from that"
            )
