"""The objects that Aiven's tiered-storage plugin writes for a segment, in its Kafka format."""

import base64
import binascii
import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Literal, NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from pydantic import AliasPath, BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from logkeel.errors import KeyUnavailable, MalformedData
from logkeel.formats.kafka.compression import Codec, decompress
from logkeel.formats.kafka.varints import read_unsigned
from logkeel.formats.tiered.aiven_keys import WrappingKey

LOG, INDEXES, MANIFEST = ".log", ".indexes", ".rsm-manifest"
"""Uploaded in this order, so a manifest shows that the upload finished."""

_NAME = re.compile(r"([0-9]{1,9})/([0-9]{20})-([A-Za-z0-9_-]{22})(\.log|\.indexes|\.rsm-manifest)")
_IV_BYTES = 12
_PREFIX_TAG = 1
_MAX_CHUNK_LIST_BYTES = 10 * 2**20
_MAX_CHUNK_BYTES = 256 * 2**20

_Int32 = Annotated[int, Field(ge=0, lt=2**31)]
_Offset = Annotated[int, Field(ge=0, lt=2**63 - 1)]
_Time = Annotated[int, Field(ge=-(2**63), lt=2**63)]


class _Json(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, frozen=True, hide_input_in_errors=True)


class FixedChunks(_Json):
    type: Literal["fixed"]
    original_chunk_size: _Int32
    original_file_size: _Int32
    transformed_chunk_size: Annotated[int, Field(gt=0)]


class VariableChunks(_Json):
    type: Literal["variable"]
    original_chunk_size: _Int32
    original_file_size: _Int32
    transformed_chunks: str


class IndexPlace(_Json):
    position: _Int32
    size: _Int32


class Indexes(_Json):
    producer_snapshot: IndexPlace
    transaction: IndexPlace | None = None


class Encryption(_Json):
    data_key: str = Field(repr=False)
    aad: str = Field(repr=False)


class SegmentFacts(_Json):
    id: str = Field(validation_alias=AliasPath("remoteLogSegmentId", "id"))
    start_offset: _Offset
    end_offset: _Offset
    """The last offset in the segment."""
    max_timestamp_ms: _Time
    broker_id: _Int32
    event_timestamp_ms: _Time
    segment_leader_epochs: Annotated[dict[_Int32, _Offset], Field(min_length=1, fail_fast=True)]


class Manifest(_Json):
    version: Literal["1"]
    chunk_index: FixedChunks | VariableChunks = Field(discriminator="type")
    segment_indexes: Indexes
    compression: bool
    encryption: Encryption | None = None
    remote_log_segment_metadata: SegmentFacts | None = None
    """Absent before September 2023."""


class ObjectName(NamedTuple):
    """A key below its topic's folder."""

    partition: int
    start_offset: int
    segment_id: str
    suffix: str

    def __str__(self) -> str:
        return f"{self.partition}/{self.start_offset:020}-{self.segment_id}{self.suffix}"


def topic_folder(topic: str, topic_id: str) -> str:
    return f"{topic}-{topic_id}/"


def parse_object_name(name: str) -> ObjectName | None:
    match = _NAME.fullmatch(name)
    return ObjectName(int(match[1]), int(match[2]), match[3], match[4]) if match else None


def prefix_in_metadata(custom_metadata: bytes) -> str | None:
    """The key prefix in a segment's custom metadata, which is a list of tagged fields."""
    try:
        count, at = read_unsigned(custom_metadata, 0)
        for _ in range(count):
            tag, at = read_unsigned(custom_metadata, at)
            size, at = read_unsigned(custom_metadata, at)
            if tag == _PREFIX_TAG:
                return custom_metadata[read_unsigned(custom_metadata, at)[1] : at + size].decode()
            at += size
    except (MalformedData, UnicodeDecodeError):
        pass
    return None


def parse_manifest(data: bytes) -> Manifest:
    try:
        return Manifest.model_validate_json(data)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise MalformedData(
            f"it is not a manifest of version 1 ({place or 'JSON'}: {first['msg']})"
        ) from None


class SegmentDecoder:
    """Undoes a segment's encryption and compression. `keys` are by the ids in the plugin's settings."""

    def __init__(self, manifest: Manifest, keys: Mapping[str, WrappingKey]) -> None:
        self._manifest = manifest
        self._cipher: tuple[AESGCM, bytes] | None = None
        if manifest.encryption:
            key_id, _, wrapped = manifest.encryption.data_key.rpartition(":")
            if key_id not in keys:
                raise KeyUnavailable(f"it is encrypted with the key {key_id!r}, which was not given")
            data_key = keys[key_id].unwrap(_base64(wrapped))
            if len(data_key) != 32:
                raise MalformedData("its data key is not one of AES-256")
            self._cipher = AESGCM(data_key), _base64(manifest.encryption.aad)

    def index(self, indexes: bytes, place: IndexPlace) -> bytes:
        """One entry of the `.indexes` object. Entries are never compressed."""
        stored = indexes[place.position : place.position + place.size]
        if len(stored) != place.size:
            raise MalformedData("its indexes are shorter than its manifest says")
        return self._decrypt(stored) if stored else b""

    def log(self, stored: bytes) -> Iterator[bytes]:
        """The original segment, chunk by chunk. Chunks are cut without regard to batches."""
        chunks = self._manifest.chunk_index
        position = total = 0
        for size in _stored_sizes(chunks, len(stored)):
            chunk = self._decrypt(stored[position : position + size])
            if self._manifest.compression:
                chunk = decompress(Codec.ZSTD, chunk, min(chunks.original_file_size, _MAX_CHUNK_BYTES))
            position, total = position + size, total + len(chunk)
            yield chunk
        if total != chunks.original_file_size:
            raise MalformedData(f"it holds {total} bytes, and its manifest says {chunks.original_file_size}")

    def _decrypt(self, chunk: bytes) -> bytes:
        if self._cipher is None:
            return chunk
        cipher, aad = self._cipher
        try:
            return cipher.decrypt(chunk[:_IV_BYTES], chunk[_IV_BYTES:], aad)
        except (InvalidTag, ValueError):
            raise MalformedData("a chunk of it fails its authentication") from None


def _stored_sizes(chunks: FixedChunks | VariableChunks, stored_size: int) -> Iterator[int]:
    if isinstance(chunks, FixedChunks):
        yield from (
            chunks.transformed_chunk_size for _ in range(0, stored_size, chunks.transformed_chunk_size)
        )
        return
    data = decompress(Codec.ZSTD, _base64(chunks.transformed_chunks), _MAX_CHUNK_LIST_BYTES)
    count = int.from_bytes(data[:4])
    if count > 1:
        base, width = int.from_bytes(data[4:8]), int.from_bytes(data[8:9])
        if not 1 <= width <= 4 or len(data) != 9 + (count - 1) * width + 4:
            raise MalformedData("its manifest's list of chunks is damaged")
        yield from (base + int.from_bytes(data[at : at + width]) for at in range(9, len(data) - 4, width))
    if count:
        yield int.from_bytes(data[-4:])


def _base64(text: str) -> bytes:
    try:
        return base64.b64decode(text, validate=True)
    except (binascii.Error, ValueError):
        raise MalformedData("its manifest has a field that is not base64") from None
