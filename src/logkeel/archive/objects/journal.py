"""The name and bytes of a journal: one object that holds the parts of many topics.

    index frame    a line for the journal and one for each member, compressed; a checksum; a signature
    members        complete parts, in the order of their keys

The index repeats each member's header, so one request tells what a journal holds. It is never encrypted, just
as a header is not. With a key it is signed, and it vouches for each member by that member's checksum.
"""

import hashlib
import hmac
import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import zstandard
from pydantic import TypeAdapter

from logkeel.archive.objects import envelope
from logkeel.archive.objects.header import FORMAT_VERSION, GapKind, GapNote, Header
from logkeel.archive.objects.keyring import Keyring
from logkeel.archive.objects.keys import FORMAT_MARKER, timeline_folder
from logkeel.archive.objects.timeline_file import TimelineInfo
from logkeel.errors import LimitExceeded, MalformedData

JOURNALS = "topic-journals/"
"""With its hyphen, no reader takes it for a log."""
RECENT, WHOLE = f"{JOURNALS}recent/", f"{JOURNALS}whole/"
"""The second holds those that begin with their writer's first round."""
MAX_INDEX_BYTES = 128 * 2**20

_NAME = re.compile(r"[a-z/-]+/([0-9a-f]{16})_([0-9]{12})_([0-9]{12})_([0-9]{8})_([0-9a-f]{16})\.journal")
_LINE = re.compile(
    rb"(topics/[!-.0-~]+/[0-9]{6}/)parts/[0-9]{20}_([0-9]{20})_[!-~]+ ([0-9]{1,12}) [0-9a-f]{64} "
)
_FRAME = struct.Struct("<II")
_INDEX = 0x184D2A5E
_MEMBER_START, _TRAILER_START = struct.pack("<I", 0x184D2A5A), _FRAME.pack(0x184D2A5D, 32)
_DIGEST = 32
_UNSIGNED = bytes(_DIGEST)
_PURPOSE = b"logkeel journal"


class JournalName(NamedTuple):
    """It stands for `rounds` rounds of one writer, up to `last`, and sorts after all that it replaces."""

    writer: str
    last: int
    rounds: int
    generation: int
    """0 for a round as it was written, and otherwise more than that of every input."""
    unique: str

    @staticmethod
    def of_round(writer: str, number: int) -> "JournalName":
        """A standby can ask for a writer's next round without a listing."""
        return JournalName(writer, number, 1, 0, writer)

    @property
    def first(self) -> int:
        return self.last - self.rounds + 1

    def start_in(self, folder: str) -> str:
        """Every key of this writer that sorts before it ends with an earlier round."""
        return f"{folder}{self.writer}_{self.last:012}"

    def __str__(self) -> str:
        start = self.start_in(RECENT if self.first else WHOLE)
        return f"{start}_{self.rounds:012}_{self.generation:08}_{self.unique}.journal"


def parse_journal_name(key: str) -> JournalName | None:
    if not (match := _NAME.fullmatch(key)):
        return None
    name = JournalName(match[1], int(match[2]), int(match[3]), int(match[4]), match[5])
    return name if 0 <= name.first <= name.last and str(name) == key else None


class IndexLine(NamedTuple):
    """Where a member lies. Most are never asked for, so the rest stays text until one is."""

    start: int
    size: int
    end_position: int
    line: bytes

    def describe(self) -> tuple[str, str, bytes]:
        """Its key, its checksum, and its header's JSON."""
        key, _, digest, text = self.line.split(b" ", 3)
        return key.decode(), digest.decode(), text


@dataclass(frozen=True, kw_only=True)
class Journal:
    name: JournalName
    size: int
    members: Mapping[str, Sequence[IndexLine]]
    """By their timeline's folder."""
    digest: str = ""
    """The checksum of the index."""
    signed: bool = False
    fault: str | None = None
    """What is wrong with the index. The members were then found by a search."""
    accounted_for: bool = True
    """False if that search left bytes over, which may have held any topic's part."""

    @cached_property
    def timelines(self) -> Mapping[str, Sequence[int]]:
        """By their log's folder, the numbers of those that have members."""
        numbers: dict[str, list[int]] = {}
        for folder in self.members:
            log, number, _ = folder.rsplit("/", 2)
            numbers.setdefault(f"{log}/", []).append(int(number))
        return numbers


@dataclass(frozen=True, slots=True, kw_only=True)
class _Title:
    version: int
    key: str
    key_id: str | None = None


_TITLE_JSON = TypeAdapter(_Title)


def pack_journal(name: JournalName, parts: Mapping[str, bytes], keyring: Keyring) -> bytes:
    """`parts` are sealed objects, by key."""
    key_id, keys = keyring.ids[0] if keyring.encrypts else None, sorted(parts)
    title = _TITLE_JSON.dump_json(
        _Title(version=FORMAT_VERSION, key=str(name), key_id=key_id), exclude_none=True
    )
    text = zstandard.compress(b"\n".join([title, *(_line(key, parts[key]) for key in keys)]), 1)
    frame = _FRAME.pack(_INDEX, len(text) + 2 * _DIGEST) + text
    digest = hashlib.sha256(frame).digest()
    signature = keyring.sign(key_id, _PURPOSE, digest) if key_id else _UNSIGNED
    return b"".join([frame, digest, signature, *(parts[key] for key in keys)])


def index_size(start: bytes) -> int:
    """How many leading bytes of a journal `read_index` needs."""
    magic, size = _FRAME.unpack_from(start) if len(start) >= _FRAME.size else (None, 0)
    if magic != _INDEX or not 2 * _DIGEST < size <= MAX_INDEX_BYTES:
        raise MalformedData("it does not start with a journal's index")
    return _FRAME.size + int(size)


def read_index(name: JournalName, start: bytes, keyring: Keyring) -> Journal:
    size = index_size(start)
    frame, seals = start[: size - 2 * _DIGEST], start[size - 2 * _DIGEST : size]
    digest = hashlib.sha256(frame).digest()
    if len(start) < size or seals[:_DIGEST] != digest:
        raise MalformedData("its index fails its checksum")
    first, *lines = _decompress(frame[_FRAME.size :]).split(b"\n", envelope.MAX_JSON_VALUES)
    envelope.require_known_version(first)
    title = envelope.parse_json(_TITLE_JSON, first)
    if title.key != str(name):
        raise MalformedData(f"it was written as {title.key}, and renamed or swapped since")
    if title.key_id and keyring.encrypts:
        if title.key_id not in keyring.ids:
            raise keyring.lacking(title.key_id)
        if not hmac.compare_digest(seals[_DIGEST:], keyring.sign(title.key_id, _PURPOSE, digest)):
            raise MalformedData("its index fails authentication: it was altered after it was written")
    members: dict[str, list[IndexLine]] = {}
    for line in lines:
        size += _note_member(members, size, line).size
    return Journal(name=name, size=size, members=members, digest=digest.hex(), signed=bool(title.key_id))


def search_members(name: JournalName, data: bytes, fault: str) -> Journal:
    """What can be found in a journal whose index is damaged."""
    members: dict[str, list[IndexLine]] = {}
    found = 0
    for start, part in _parts_in(data):
        with suppress(MalformedData):
            found += _note_member(members, start, _line(envelope.read_header(part).key, part)).size
    accounted_for = False
    with suppress(MalformedData):
        accounted_for = index_size(data) + found == len(data)
    return Journal(name=name, size=len(data), members=members, fault=fault, accounted_for=accounted_for)


def format_marker(info: TimelineInfo) -> tuple[str, bytes]:
    """The key and content of the object at which a reader of format 1 stops. All writers make the same."""
    header = Header(
        version=2,
        key=timeline_folder(info.log, info.number) + FORMAT_MARKER,
        log=info.log,
        timeline=info.number,
        identity=info.identity,
        written_at=0,
        captured_at=0,
        gap=GapNote(kind=GapKind.ROUTINE, detail=f"not a gap: parts of this timeline are in {JOURNALS}"),
    )
    return header.key, envelope.seal(header, [], Keyring())


def _line(key: str, part: bytes) -> bytes:
    text = part[_FRAME.size : envelope.header_size(part) - _DIGEST]
    return f"{key} {len(part)} {envelope.digest_of(part)} ".encode() + text


def _note_member(members: dict[str, list[IndexLine]], start: int, line: bytes) -> IndexLine:
    if not (match := _LINE.match(line)):
        raise MalformedData("a line of its index names no part of a topic")
    member = IndexLine(start, int(match[3]), int(match[2]), line)
    members.setdefault(match[1].decode(), []).append(member)
    return member


def _parts_in(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Each stretch from a header to the next trailer."""
    begin = 0
    while (trailer := data.find(_TRAILER_START, begin)) >= 0:
        end, start = trailer + len(_TRAILER_START) + _DIGEST, data.find(_MEMBER_START, begin, trailer)
        while start >= 0 and data[start + _FRAME.size : start + _FRAME.size + 2] != b'{"':
            start = data.find(_MEMBER_START, start + 1, trailer)
        if start >= 0:
            yield start, data[start:end]
        begin = end


def _decompress(frame: bytes) -> bytes:
    try:
        if not 0 <= (size := zstandard.frame_content_size(frame)) <= MAX_INDEX_BYTES:
            raise LimitExceeded(f"its index has {size} bytes; the limit is {MAX_INDEX_BYTES}")
        return zstandard.decompress(frame)
    except zstandard.ZstdError as error:
        raise MalformedData(f"its index does not decompress: {error}") from None
