"""The bytes of an object: a zstd stream whose skippable frames carry everything but the batches.

    header frame    JSON, then the SHA-256 of the frame up to there
    body            a marks frame and zstd frames of content; if encrypted, one frame holding them
    trailer frame   the SHA-256 of all that comes before it

The checksums cover stored bytes, so they say nothing about an encrypted object's plaintext.
"""

import hashlib
import struct
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import zstandard
from pydantic import TypeAdapter, ValidationError

from logkeel.archive.objects.header import FORMAT_VERSION, Header
from logkeel.archive.objects.keyring import Keyring
from logkeel.archive.objects.marks import decode_marks, encode_marks
from logkeel.archive.objects.runs import Chain, Mark, Run
from logkeel.errors import LimitExceeded, MalformedData, UnsupportedVersion

MAX_HEADER_BYTES = 16 * 2**20
MAX_MARKS_BYTES = 64 * 2**20
SPARE_MARKS_BYTES = 4 * 2**20
"""How far marks may outweigh the content. A mark is smaller than a batch, and nearly each has one."""
MAX_CONTENT_BYTES = 256 * 2**20
MAX_JSON_BYTES = 32 * 2**20
MAX_JSON_VALUES = 1_000_000
"""A parser takes up to 250 bytes of memory for each, however short its text."""
MAX_OBJECT_BYTES = MAX_HEADER_BYTES + MAX_MARKS_BYTES + MAX_CONTENT_BYTES

_FRAME = struct.Struct("<II")
_HEADER, _MARKS, _ENCRYPTED, _TRAILER = range(0x184D2A5A, 0x184D2A5E)
_DIGEST = 32
_LEVEL = 1  # level 3 is slower on batches, and no smaller
_PORTION_BYTES = 2 * 2**20
_MAX_WINDOW_BYTES = 8 * 2**20

Parsed = TypeVar("Parsed")


@dataclass(frozen=True, slots=True)
class _Versioned:
    version: int


_VERSION_JSON = TypeAdapter(_Versioned)
_HEADER_JSON = TypeAdapter(Header)


class _Contexts(threading.local):
    """Making one takes longer than its work on a small object, and no two threads may share one."""

    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(level=_LEVEL)
        self.decompressor = zstandard.ZstdDecompressor(max_window_size=_MAX_WINDOW_BYTES)


_ZSTD = _Contexts()


@dataclass(frozen=True, slots=True, kw_only=True)
class Contents:
    header: Header
    runs: tuple[Run, ...]


def seal(header: Header, chains: Sequence[Chain], keyring: Keyring) -> bytes:
    """`header.partitions` describes `chains`."""
    text = _HEADER_JSON.dump_json(header, exclude_none=True)
    marks = encode_marks([tuple(mark for run in chain for mark in run.marks) for chain in chains])
    _limit("header", len(text) + _DIGEST, MAX_HEADER_BYTES)
    _require_few_values(text)
    _limit("list of marks", len(marks), _marks_limit(header))
    _limit("content", header.content_size, MAX_CONTENT_BYTES)
    head = header_frame(text)

    compressor = _ZSTD.compressor
    marks = compressor.compress(marks) if marks else b""
    body = [_FRAME.pack(_MARKS, len(marks)), marks, *map(compressor.compress, _portions(chains))]
    if header.encryption:
        encrypted = keyring.encrypt(header.encryption, b"".join(body), head)
        body = [_FRAME.pack(_ENCRYPTED, len(encrypted)), encrypted]

    pieces = [head, *body, _FRAME.pack(_TRAILER, _DIGEST)]
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return b"".join([*pieces, digest.digest()])


def _portions(chains: Sequence[Chain]) -> Iterator[bytes]:
    """The content of each frame. A stream is a fifth slower than whole frames, and one frame needs a copy.

    A large run gets a frame to itself, so it is copied neither here nor when it is read.
    """
    held: list[bytes] = []
    size = 0
    for data in (run.data for chain in chains for run in chain if run.data):
        if held and max(size, len(data)) >= _PORTION_BYTES:
            yield b"".join(held)
            held, size = [], 0
        held.append(data)
        size += len(data)
    yield b"".join(held)


def header_frame(text: bytes) -> bytes:
    """How an object begins, given its header as JSON."""
    frame = _FRAME.pack(_HEADER, len(text) + _DIGEST) + text
    return frame + hashlib.sha256(frame).digest()


def header_size(start: bytes) -> int:
    """How many leading bytes of an object `read_header` needs."""
    if len(start) < _FRAME.size:
        raise MalformedData("it is cut short")
    magic, size = _FRAME.unpack_from(start)
    if magic != _HEADER:
        raise MalformedData("it does not start with a logkeel header")
    _limit("header", size, MAX_HEADER_BYTES)
    return _FRAME.size + int(size)


def read_header(start: bytes) -> Header:
    size = header_size(start)
    if len(start) < size:
        raise MalformedData("it is cut short inside its header")
    if size < _FRAME.size + _DIGEST or not _ends_with_digest(memoryview(start)[:size]):
        raise MalformedData("its header fails its checksum")
    text = start[_FRAME.size : size - _DIGEST]
    header = _parse_header(text)
    if any(not 0 <= section.start <= section.end for section in header.partitions):
        raise MalformedData("its header names an impossible range")
    _limit("content", header.content_size, MAX_CONTENT_BYTES)
    return header


def _parse_header(text: bytes) -> Header:
    """A newer version may have any shape. What parses and starts with its version needs no second look."""
    try:
        header = parse_json(_HEADER_JSON, text)
    except MalformedData:
        require_known_version(text)
        raise
    if header.version > FORMAT_VERSION or not text.startswith(b'{"version":'):
        require_known_version(text)
    return header


def unseal(data: bytes, keyring: Keyring) -> Contents:
    header = read_header(data)
    view = memoryview(data)
    body_start, body_end = header_size(data), len(data) - _FRAME.size - _DIGEST
    if body_end < body_start or view[body_end:-_DIGEST] != _FRAME.pack(_TRAILER, _DIGEST):
        raise MalformedData("it is cut short, or its end is damaged")
    if not _ends_with_digest(view):
        raise MalformedData("its content fails its checksum")
    body = view[body_start:body_end]
    if header.encryption:
        encrypted, _ = _split_frame(body, _ENCRYPTED)
        body = memoryview(keyring.decrypt(header.encryption, encrypted, data[:body_start]))

    packed_marks, packed_content = _split_frame(body, _MARKS)
    marks: list[tuple[Mark, ...]] = [()] * len(header.partitions)
    if packed_marks:
        [text] = _decompress(packed_marks, _marks_limit(header))
        marks = decode_marks(text, len(marks))
    sizes = [section.size for section in header.partitions]
    contents = _decompress(packed_content, sum(sizes), sizes)

    runs = []
    for section, content, section_marks in zip(header.partitions, contents, marks, strict=True):
        runs.append(
            Run(
                partition=section.partition,
                start=section.start,
                end=section.end,
                data=content,
                records=section.records,
                epochs=section.epochs,
                timestamps=section.timestamps,
                marks=section_marks,
            )
        )
    return Contents(header=header, runs=tuple(runs))


def digest_of(data: bytes) -> str:
    """The trailer's checksum, which stands for the whole object once `unseal` has passed it."""
    return data[-_DIGEST:].hex()


def require_known_version(text: bytes, limit: int = MAX_JSON_BYTES) -> None:
    version = parse_json(_VERSION_JSON, text, limit).version
    if version > FORMAT_VERSION:
        raise UnsupportedVersion(
            f"the backup has format version {version}, and this logkeel reads up to {FORMAT_VERSION}; "
            "use a newer logkeel"
        )


def parse_json(adapter: TypeAdapter[Parsed], text: bytes, limit: int = MAX_JSON_BYTES) -> Parsed:
    _limit("JSON", len(text), limit)
    _require_few_values(text)
    try:
        return adapter.validate_json(text)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        place = ".".join(str(step) for step in first["loc"]) or "the top"
        raise MalformedData(f"its JSON is wrong at {place}: {first['msg']}") from None


def count_values(text: bytes) -> int:
    """At least as many as the JSON holds within its outermost one."""
    return sum(map(text.count, b",[{"))


def _require_few_values(text: bytes) -> None:
    if len(text) > MAX_JSON_VALUES and (values := count_values(text)) > MAX_JSON_VALUES:
        raise LimitExceeded(f"its JSON has {values} values; the limit is {MAX_JSON_VALUES}")


def _marks_limit(header: Header) -> int:
    return min(MAX_MARKS_BYTES, header.content_size + SPARE_MARKS_BYTES)


def _ends_with_digest(data: memoryview) -> bool:
    return hashlib.sha256(data[:-_DIGEST]).digest() == data[-_DIGEST:]


def _split_frame(data: memoryview, expected: int) -> tuple[memoryview, memoryview]:
    magic, size = _FRAME.unpack_from(data) if len(data) >= _FRAME.size else (None, 0)
    if magic != expected or _FRAME.size + size > len(data):
        raise MalformedData("a frame of it is missing")
    return data[_FRAME.size : _FRAME.size + size], data[_FRAME.size + size :]


def _decompress(frame: memoryview, limit: int, sizes: Sequence[int] | None = None) -> list[bytes]:
    """The content of all frames, in pieces of these `sizes`; by default of one frame, in one piece."""
    try:
        size = zstandard.frame_content_size(frame)
        if size < 0:
            raise MalformedData("a frame of it does not state its size")
        _limit("decompressed frame", size, limit)
        sizes = [size] if sizes is None else sizes
        reader = _ZSTD.decompressor.stream_reader(frame, read_across_frames=True)
        pieces = list(map(reader.read, sizes))
        if sum(map(len, pieces)) != sum(sizes) or reader.read(1):
            raise MalformedData("its content is not what its header describes")
        return pieces
    except zstandard.ZstdError as error:
        raise MalformedData(f"it does not decompress: {error}") from None


def _limit(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise LimitExceeded(f"its {what} has {size} bytes; the limit is {limit}")
