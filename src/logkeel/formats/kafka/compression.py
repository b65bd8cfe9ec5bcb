"""The codecs of a Kafka batch. Decompression stops at a limit, whatever size the data claims."""

import enum
import gzip
import io
import mmap
import struct
import zlib

import cramjam
import zstandard

from logkeel.errors import LimitExceeded, MalformedData

_XERIAL_MAGIC = b"\x82SNAPPY\x00"
_XERIAL_HEADER = _XERIAL_MAGIC + struct.pack(">ii", 1, 1)
_XERIAL_BLOCK_BYTES = 32 * 1024
_LZ4_MAX_RATIO = 256
_LZ4_SENTINEL = bytes.fromhex("9d41c7e2086bf35a17d0ae64b9328cf5")
_CHUNK_BYTES = 2**20


class Codec(enum.IntEnum):
    NONE = 0
    GZIP = 1
    SNAPPY = 2
    LZ4 = 3
    ZSTD = 4


def compress(codec: Codec, data: bytes) -> bytes:
    match codec:
        case Codec.NONE:
            return data
        case Codec.GZIP:
            return gzip.compress(data, compresslevel=6, mtime=0)
        case Codec.SNAPPY:
            blocks = (
                bytes(cramjam.snappy.compress_raw(data[start : start + _XERIAL_BLOCK_BYTES]))
                for start in range(0, len(data), _XERIAL_BLOCK_BYTES)
            )
            return _XERIAL_HEADER + b"".join(len(block).to_bytes(4) + block for block in blocks)
        case Codec.LZ4:
            # Kafka refuses linked blocks, which are the library's default.
            compressor = cramjam.lz4.Compressor(content_checksum=False, block_linked=False)
            compressor.compress(data)
            return bytes(compressor.finish())
        case Codec.ZSTD:
            return zstandard.ZstdCompressor(level=3).compress(data)


def decompress(codec: Codec, data: bytes, limit: int) -> bytes:
    try:
        match codec:
            case Codec.NONE:
                return data
            case Codec.GZIP:
                return _drain(gzip.GzipFile(fileobj=io.BytesIO(data)), limit)
            case Codec.SNAPPY:
                return _unsnappy(data, limit)
            case Codec.LZ4:
                return _unlz4(data, limit)
            case Codec.ZSTD:
                reader = zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True)
                return _drain(reader, limit)
    except (EOFError, gzip.BadGzipFile, zlib.error, zstandard.ZstdError, cramjam.DecompressionError) as error:
        raise MalformedData(f"its {codec.name.lower()} data is damaged ({error})") from None


def _too_large(limit: int) -> LimitExceeded:
    return LimitExceeded(f"it decompresses to more than the limit of {limit} bytes")


def _drain(reader: gzip.GzipFile | zstandard.ZstdDecompressionReader, limit: int) -> bytes:
    out = io.BytesIO()
    with reader:
        while chunk := reader.read(_CHUNK_BYTES):
            if out.tell() + len(chunk) > limit:
                raise _too_large(limit)
            out.write(chunk)
    return out.getvalue()


def _unsnappy(data: bytes, limit: int) -> bytes:
    out = io.BytesIO()

    def add(block: bytes) -> None:
        if out.tell() + cramjam.snappy.decompress_raw_len(block) > limit:
            raise _too_large(limit)
        out.write(cramjam.snappy.decompress_raw(block))

    # Java clients frame their blocks as xerial's library does; librdkafka sends one bare block.
    if not data.startswith(_XERIAL_MAGIC):
        add(data)
        return out.getvalue()
    position = 0
    while position < len(data):
        if data.startswith(_XERIAL_MAGIC, position):
            position += len(_XERIAL_HEADER)
            continue
        end = position + 4 + int.from_bytes(data[position : position + 4])
        if end > len(data):
            raise MalformedData("its snappy data ends inside a block")
        add(data[position + 4 : end])
        position = end
    return out.getvalue()


def _unlz4(data: bytes, limit: int) -> bytes:
    # The library has no streaming reader, and one error for damage and for a full buffer. So it writes into
    # pages that cost nothing until touched, and an overwritten sentinel tells the two errors apart.
    capacity = min(limit, _LZ4_MAX_RATIO * len(data))
    with mmap.mmap(-1, capacity + len(_LZ4_SENTINEL)) as buffer:
        buffer[capacity:] = _LZ4_SENTINEL
        try:
            size = cramjam.lz4.decompress_into(data, buffer)
        except cramjam.DecompressionError:
            if buffer[capacity:] != _LZ4_SENTINEL:
                raise _too_large(limit) from None
            raise
        if size > capacity:
            raise _too_large(limit)
        return buffer[:size]
