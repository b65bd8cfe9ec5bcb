"""Reads an unpruned backup in a directory by docs/internals/format.md, and imports nothing of logkeel."""

import hashlib
import hmac
import json
import struct
from typing import NamedTuple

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


class JournalRank(NamedTuple):
    writer: str
    last: int
    rounds: int
    generation: int
    unique: str

    def replaces(self, other):
        within = self.last - self.rounds <= other.last - other.rounds
        return self.writer == other.writer and self > other and within


def journal_rank(name):
    writer, *numbers, unique = name.rpartition("/")[2].removesuffix(".journal").split("_")
    return JournalRank(writer, *map(int, numbers), unique)


def journal_members(data, key=None):
    """By key, each member's bytes."""
    payload, rest = _frame(data, 0x184D2A5E)
    digest = hashlib.sha256(data[: 8 + len(payload) - 64]).digest()
    assert payload[-64:-32] == digest
    title, *lines = zstandard.decompress(payload[:-64]).split(b"\n")
    assert json.loads(title)["version"] == 2
    if "key_id" in json.loads(title):
        assert payload[-32:] == hmac.digest(hmac.digest(key, b"logkeel journal", "sha256"), digest, "sha256")
    members = {}
    for line in lines:
        name, size, checksum, _ = line.decode().split(" ", 3)
        members[name], rest = rest[: int(size)], rest[int(size) :]
        assert members[name][-32:].hex() == checksum
    assert not rest
    return members


def _members(folder, key):
    if folder.parents[1].name != "topics":
        return
    prefix = folder.parents[2]
    journals = {journal_rank(path.name): path for path in prefix.glob("topic-journals/*/*.journal")}
    for rank, path in journals.items():
        if not any(other.replaces(rank) for other in journals):
            for name, data in journal_members(path.read_bytes(), key).items():
                if (prefix / name).parents[1] == folder:
                    yield path, *read_object(data, key)


def read_kafka_batches(folder, key=None):
    """By partition, the stored batches in order."""
    found = {}
    own = (*_objects(folder, "parts/*", key), *_objects(folder, "segments/*", key))
    for _, _, sections in (*_members(folder, key), *own):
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
