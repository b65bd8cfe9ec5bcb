"""What a backup records about a topic beside its batches. These classes are the stored JSON."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pydantic import TypeAdapter

from logkeel.archive.objects.envelope import parse_json
from logkeel.archive.objects.header import Many
from logkeel.errors import MalformedData

SUBJECT = "topic"
FILE = "topic.json"
REMOTE_LOG_METADATA = "__remote_log_metadata"


@dataclass(frozen=True, slots=True, kw_only=True)
class TieredTopic:
    """A topic with remote storage. A deletion inside a remote segment shows only in its log start."""

    topic_id: str | None
    log_starts: Many[dict[int, int]]


@dataclass(frozen=True, slots=True, kw_only=True)
class TopicContext:
    name: str
    topic_id: str | None
    """As Kafka prints it; None if the server has no topic ids."""
    partitions: int
    replication_factor: int
    overrides: Many[dict[str, str]] = field(default_factory=dict)
    """The settings that were made on the topic itself."""
    effective: Many[dict[str, str]] = field(default_factory=dict)
    """The settings that decide what the topic keeps and accepts, such as cleanup.policy and retention.ms,
    wherever they were made."""
    log_starts: Many[dict[int, int]] = field(default_factory=dict)
    """The first offset that each partition still served. It may lag by a few minutes."""
    tiered: Many[dict[str, TieredTopic]] = field(default_factory=dict)
    """By name. Only the context of `__remote_log_metadata` has these."""

    @property
    def compacted(self) -> bool:
        return "compact" in self.effective.get("cleanup.policy", "")


_JSON = TypeAdapter(TopicContext)


def encode_context(context: TopicContext) -> dict[str, bytes]:
    """The files of the context object."""
    return {FILE: _JSON.dump_json(context, indent=2)}


def decode_context(files: Mapping[str, bytes]) -> TopicContext:
    """Raises `MalformedData`. Unknown fields are ignored."""
    if FILE not in files:
        raise MalformedData(f"a topic's context lacks {FILE}")
    return parse_json(_JSON, files[FILE])
