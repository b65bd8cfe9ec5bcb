"""Every kind of log that a backup can hold.

Code that reads a log asks for its `content`, so kinds with the same records share their readers. Code that
differs for every kind or content uses `match`, where the type checker then names a missing case.
"""

from enum import Enum, auto

KRAFT_LOG = "kraft"
REDPANDA_LOG = "redpanda"
METADATA_LOG = "metadata"


class Content(Enum):
    METADATA = auto()
    """KRaft's records and snapshots, which replay turns into a cluster's state."""
    REDPANDA_COMMANDS = auto()
    """They can be listed, but not replayed."""
    TOPIC_RECORDS = auto()


class LogKind(Enum):
    KRAFT = (KRAFT_LOG, Content.METADATA)
    REDPANDA = (REDPANDA_LOG, Content.REDPANDA_COMMANDS)
    POLLED = (METADATA_LOG, Content.METADATA)
    TOPIC = ("topics", Content.TOPIC_RECORDS)

    def __init__(self, section: str, content: Content) -> None:
        self.section = section
        """Its folder in the store, and its section of the settings."""
        self.content = content


CLUSTER_LOGS = {kind.section: kind for kind in LogKind if kind is not LogKind.TOPIC}
"""By name: the logs that describe a whole cluster."""


def kind_of(log: str) -> LogKind:
    return CLUSTER_LOGS.get(log, LogKind.TOPIC)


def is_replayable(log: str) -> bool:
    return kind_of(log).content is Content.METADATA
