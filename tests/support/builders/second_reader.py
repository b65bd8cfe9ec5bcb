"""Reads an unpruned backup in a directory by docs/internals/format.md, and imports nothing of logkeel."""

import hashlib
import hmac
import json
import struct

import zstandard
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF


def _frame(data, magic):
    """The payload of a skippable frame, and what follows it."""
    found, size = struct.unpack_from("<II", data)
    assert found == magic
    return data[8 : 8 + size], data[8 + size :]


def read_object(data, key=None):
    """The header, and each section with its `marks` and `content`."""
    assert _frame(data[-40:], 0x184D2A5D)[0] == hashlib.sha256(data[:-32]).digest()
    payload, body = _frame(data[:-40], 0x184D2A5A)
    header_frame = data[: 8 + len(payload)]
    assert payload[-32:] == hashlib.sha256(header_frame[:-32]).digest()
    header = json.loads(payload[:-32])
    assert header["version"] == 1
    if encryption := header.get("encryption"):
        assert encryption["key_id"] == hmac.digest(key, b"logkeel key id", "sha256")[:8].hex()
        derived = HKDF(SHA256(), 32, encryption["salt"].encode(), b"logkeel object key").derive(key)
        body = AESGCM(derived).decrypt(bytes(12), _frame(body, 0x184D2A5C)[0], header_frame)
    packed_marks, packed = _frame(body, 0x184D2A5B)
    marks = json.loads(zstandard.decompress(packed_marks)) if packed_marks else None
    content, sections = zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True).read(), []
    for index, section in enumerate(header["partitions"]):
        sections.append(
            section | {"marks": marks[index] if marks else [], "content": content[: section["size"]]}
        )
        content = content[section["size"] :]
    assert not content
    return header, sections


def _objects(folder, pattern, key):
    for path in sorted(folder.glob(pattern)):
        header, sections = read_object(path.read_bytes(), key)
        assert path.as_posix().endswith("/" + header["key"])
        yield path, header, sections


def read_timeline_file(folder):
    data = (folder / "timeline.json").read_bytes()
    info = json.loads(data)
    assert info["sha256"] == hashlib.sha256(data.rpartition(b',\n  "sha256": "')[0]).hexdigest()
    return info


def read_kafka_batches(folder, key=None):
    """By partition, the stored batches in order."""
    found = {}
    for _, _, sections in (*_objects(folder, "parts/*", key), *_objects(folder, "segments/*", key)):
        for section in sections:
            content, batches = section["content"], found.setdefault(section["partition"], {})
            while content:
                offset, length = struct.unpack_from(">qi", content)
                batch, content = content[: 12 + length], content[12 + length :]
                batches[offset] = max(batch, batches.get(offset, batch), key=lambda copy: copy[57:61])
    return {
        partition: [batches[offset] for offset in sorted(batches)] for partition, batches in found.items()
    }


def read_snapshots(folder, key=None):
    """By position, each snapshot's content."""
    snapshots = {}
    for path, header, sections in _objects(folder, "snapshots/*.snapshot", key):
        pieces = [path.with_name(f"{path.stem}-{n:06}.piece") for n in range(header["snapshot"]["pieces"])]
        leading = [section for piece in pieces for section in read_object(piece.read_bytes(), key)[1]]
        position = sum(header["snapshot"]["ends"].values())
        snapshots[position] = b"".join(section["content"] for section in leading + sections)
    return snapshots


def read_context(folder, subject, key=None):
    """The newest files of a subject."""
    found = _objects(folder, f"context/*-{subject}.context", key)
    _, header, sections = max(found, key=lambda found: (found[0].name[:20], found[1]["written_at"]))
    content, files = b"".join(section["content"] for section in sections), {}
    for name, size in header["context"]["files"]:
        files[name], content = content[:size], content[size:]
    return files
