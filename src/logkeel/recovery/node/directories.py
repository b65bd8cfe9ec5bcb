"""Whether a node's directories are intact. Nothing here writes."""

import re
from pathlib import Path
from typing import NamedTuple

from logkeel.errors import ConfigError
from logkeel.formats.kafka.kraft_files import (
    META_PROPERTIES,
    PARTITION_FOLDER,
    parse_segment_name,
    parse_snapshot_name,
)
from logkeel.recovery.node.config import NodeProperties

_UNFINISHED = re.compile(rb"version=unfinished\nlogkeel\.step=(staging|moving)\nlogkeel\.tag=([0-9a-f]{8})\n")


class Unfinished(NamedTuple):
    """What stands in for `meta.properties` while a node is written.

    Kafka neither starts from a directory with such a version, nor formats it.
    """

    moving: bool
    """Everything is staged, and only renames are left."""
    tag: str

    def encode(self, node: int) -> bytes:
        """Bitnami's chart takes the node's id from this file, before any pre-start step runs."""
        step = "moving" if self.moving else "staging"
        advice = "# A restore is not finished. Run `logkeel prestart` again.\n"
        state = f"version=unfinished\nlogkeel.step={step}\nlogkeel.tag={self.tag}\n"
        return f"{advice}node.id={node}\n{state}".encode()


def read_unfinished(metadata_dir: Path) -> Unfinished | None:
    try:
        found = _UNFINISHED.search((metadata_dir / META_PROPERTIES).read_bytes())
    except FileNotFoundError:
        return None
    return Unfinished(found[1] == b"moving", found[2].decode()) if found else None


def is_intact(properties: NodeProperties) -> bool:
    """A directory that was only formatted is as empty as a new one.

    The metadata log decides, whatever other disks are new: its quorum may need this node to elect a leader.
    A broker fetches that log again, so its partitions do as well.
    """
    metadata_dir = properties.metadata_dir
    try:
        if read_unfinished(metadata_dir):
            return False
        return has_metadata_log(metadata_dir) or (
            (metadata_dir / META_PROPERTIES).exists()
            and "controller" not in properties.roles
            and any(map(has_partitions, properties.log_dirs))
        )
    except OSError as error:
        raise ConfigError(
            f"cannot read {error.filename}: {error.strerror}; run this as Kafka's user"
        ) from None


def has_metadata_log(metadata_dir: Path) -> bool:
    folder = metadata_dir / PARTITION_FOLDER
    return folder.exists() and any(
        (parse_snapshot_name(file.name) or (0, 0))[0]
        or (parse_segment_name(file.name) is not None and file.stat().st_size)
        for file in folder.iterdir()
    )


def has_partitions(log_dir: Path) -> bool:
    return any(not path.parent.name.startswith(PARTITION_FOLDER) for path in log_dir.glob("*/*.log"))
