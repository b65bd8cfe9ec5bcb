"""`timeline.json`: whose history a timeline holds, where it starts, and why it was opened."""

import hashlib
from dataclasses import dataclass, field

from pydantic import TypeAdapter

from logkeel.archive.objects.envelope import parse_json, require_known_version
from logkeel.archive.objects.header import PLAIN_VERSION, Identity, Many
from logkeel.errors import MalformedData

_CHECKSUM_START, _CHECKSUM_END = b',\n  "sha256": "', b'"\n}\n'


@dataclass(frozen=True, slots=True, kw_only=True)
class Origin:
    """The last committed batch of the controller that opened a timeline.

    It ties the timeline to one history before any batch is stored, for clusters may share an id.
    """

    end: int
    epoch: int
    timestamp: int | None = None
    """None if the controller had only a snapshot."""


@dataclass(frozen=True, slots=True, kw_only=True)
class TimelineInfo:
    version: int = PLAIN_VERSION
    log: str
    number: int
    identity: Identity
    opened_at: int
    reason: str
    parent: int | None = None
    starts: Many[dict[int, int]] = field(default_factory=dict)
    """Where each partition's log began at the opening. Nothing below was ever there to capture."""
    origin: Origin | None = None


_JSON = TypeAdapter(TimelineInfo)


def encode_timeline(info: TimelineInfo) -> bytes:
    fields = _JSON.dump_json(info, indent=2).removesuffix(b"\n}")
    return fields + _checksum(fields)


def decode_timeline(data: bytes) -> TimelineInfo:
    fields = data.rpartition(_CHECKSUM_START)[0]
    if data != fields + _checksum(fields):
        raise MalformedData("it fails its checksum")
    require_known_version(data)
    return parse_json(_JSON, data)


def _checksum(fields: bytes) -> bytes:
    return _CHECKSUM_START + hashlib.sha256(fields).hexdigest().encode() + _CHECKSUM_END
