"""The names of logs, timelines and objects in a store.

A key is never used for two contents: it holds the writing process's random id and a counter. Whatever does
not parse here is foreign, and is neither read nor deleted.
"""

import re
from dataclasses import dataclass
from enum import StrEnum
from urllib.parse import quote, unquote

from logkeel.errors import UsageError

TOPICS = "topics/"
TIMELINE_FILE = "timeline.json"
FORMAT_MARKER = f"gaps/{0:020}_{0:020}_{0:016}-{0:08}.gap"
"""A reader of format 1 takes it for a gap, reads its version, and stops. It cannot see journals."""
_LOG = re.compile(r"(?!topics\Z)[a-z]+|topics/[^\ud800-\udfff]+")
_TIMELINE = re.compile(r"[0-9]{6}")


class Kind(StrEnum):
    PART = "part"
    SEGMENT = "segment"
    SNAPSHOT = "snapshot"
    PIECE = "piece"
    """A leading piece of a snapshot that is too large for one object."""
    GAP = "gap"
    CONTEXT = "context"

    @property
    def holds_batches(self) -> bool:
        return self in (Kind.PART, Kind.SEGMENT)

    @property
    def folder(self) -> str:
        return {Kind.PIECE: "snapshots/", Kind.CONTEXT: "context/"}.get(self, f"{self}s/")


_RANGE = r"(?P<position>[0-9]{20})_(?P<end>[0-9]{20})"
_POINT = r"(?P<position>[0-9]{20})_(?P<epoch>[0-9]{10})"
_ID = r"_(?P<writer>[0-9a-f]{16})-(?P<serial>[0-9a-f]{8,16})"
_SIZE = r"-(?P<size>[0-9]{1,12})"
_PATTERNS = {
    kind: re.compile(rf"{kind.folder}{pattern}\.{kind}")
    for kind, pattern in {
        Kind.PART: _RANGE + _ID + _SIZE,
        Kind.SEGMENT: _RANGE + _ID + _SIZE,
        Kind.SNAPSHOT: _POINT + _ID,
        Kind.PIECE: _POINT + _ID + r"-(?P<piece>[0-9]{6})",
        Kind.GAP: _RANGE + _ID,
        Kind.CONTEXT: r"(?P<position>[0-9]{20})" + _ID + r"-(?P<subject>[a-z0-9-]{1,64})",
    }.items()
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Name:
    """An object's key within its timeline. Which fields count depends on the kind."""

    kind: Kind
    position: int
    writer: str
    serial: int
    end: int = 0
    size: int = 0
    """Bytes of batches before compression, so that merges can be planned from a listing."""
    epoch: int = 0
    piece: int = 0
    subject: str = ""

    def __str__(self) -> str:
        unique = f"{self.writer}-{self.serial:08x}"
        match self.kind:
            case Kind.PART | Kind.SEGMENT:
                rest = f"{self.end:020}_{unique}-{self.size}"
            case Kind.SNAPSHOT:
                rest = f"{self.epoch:010}_{unique}"
            case Kind.PIECE:
                rest = f"{self.epoch:010}_{unique}-{self.piece:06}"
            case Kind.GAP:
                rest = f"{self.end:020}_{unique}"
            case Kind.CONTEXT:
                rest = f"{unique}-{self.subject}"
        return f"{self.kind.folder}{self.position:020}_{rest}.{self.kind}"


def parse_name(text: str) -> Name | None:
    suffix = text.rpartition(".")[2]
    for kind, pattern in _PATTERNS.items():
        if kind == suffix and (match := pattern.fullmatch(text)):
            found = match.groupdict()
            name = Name(
                kind=kind,
                position=int(found["position"]),
                writer=found["writer"],
                serial=int(found["serial"], 16),
                end=int(found.get("end", 0)),
                size=int(found.get("size", 0)),
                epoch=int(found.get("epoch", 0)),
                piece=int(found.get("piece", 0)),
                subject=found.get("subject", ""),
            )
            return name if str(name) == text != FORMAT_MARKER else None
    return None


def log_folder(log: str) -> str:
    if not _LOG.fullmatch(log):
        raise UsageError(f"{log!r} is not the name of a log; a topic's is written topics/<name>")
    if not log.startswith(TOPICS):
        return f"{log}/"
    topic = quote(log.removeprefix(TOPICS), safe="")
    return f"{TOPICS}{topic if topic.strip('.') else topic.replace('.', '%2E')}/"


def parse_log(folder: str) -> str | None:
    """The log that a folder such as `topics/orders/` would hold."""
    log = unquote(folder.removesuffix("/"))
    return log if _LOG.fullmatch(log) and log_folder(log) == folder else None


def timeline_folder(log: str, number: int) -> str:
    return f"{log_folder(log)}{number:06}/"


def parse_timeline(folder: str) -> int | None:
    return int(folder) if _TIMELINE.fullmatch(folder) and int(folder) else None
