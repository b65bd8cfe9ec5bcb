"""Redpanda's file formats, written without logkeel's code so that the two can check each other."""

import struct
from uuid import UUID

from crc32c import crc32c

CLUSTER = "5f0c1c4e-7a52-4c0b-9d55-0a1b2c3d4e5f"
OTHER_CLUSTER = "11111111-2222-4333-8444-555555555555"
TIME = 1_750_000_000_000
CONTROLLER = "redpanda/controller/0_0"
KVSTORE = "redpanda/kvstore/0_0"

VOTE, CONFIGURATIONS, HIGHEST_KNOWN, LAST_APPLIED = (struct.pack("<bbq", 1, kind, 0) for kind in range(4))
LOG_START = b"\x02\x00" + b"\x08\0\0\0redpanda" + b"\x0a\0\0\0controller" + bytes(4)


def zigzag(number):
    number, out = (number << 1) ^ (number >> 63), bytearray()
    while number > 0x7F:
        out.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*out, number])


def blob(data):
    data = data.encode() if isinstance(data, str) else data
    return struct.pack("<i", len(data)) + data


def envelope(*fields):
    return b"\0\0" + blob(b"".join(fields))


def int64(number):
    return struct.pack("<q", number)


def batch(kind, pairs, offset=0, time=TIME):
    body = b""
    for index, (key, value) in enumerate(pairs):
        record = b"\0\0" + zigzag(index) + zigzag(len(key)) + key + zigzag(len(value)) + value + b"\0"
        body += zigzag(len(record)) + record
    fields = (0, len(pairs) - 1, time, time, -1, -1, -1, len(pairs))
    crc = crc32c(struct.pack(">hiqqqhii", *fields) + body)
    head = struct.pack("<iqbIhiqqqhii", 61 + len(body), offset, kind, crc, *fields)
    return struct.pack("<I", crc32c(head)) + head + body


def at_offset(data, offset):
    head = data[4:8] + int64(offset) + data[16:61]
    return struct.pack("<I", crc32c(head)) + head + data[61:]


def width(data):
    return struct.unpack_from("<i", data, 23)[0] + 1


def split(data):
    """The batches of a segment, up to its zeros."""
    found = []
    while any(data[:61]):
        size = struct.unpack_from("<i", data, 4)[0]
        found.append(data[:size])
        data = data[size:]
    return found


def command(kind, number, key, value=b"\0", **options):
    return batch(kind, [(key, bytes([0xFF, number]) + value)], **options)


def configuration(**options):
    return batch(2, [(b"", b"voters")], **options)


def bootstrap(cluster=CLUSTER, **options):
    return command(22, 0, b"\0", envelope(UUID(cluster).bytes, b"\0"), **options)


def create_topic(name, padding=b"", **options):
    return command(6, 0, blob("kafka") + blob(name), envelope(padding), **options)


def delete_topic(name, mode=2, **options):
    topic = blob("kafka") + blob(name)
    return command(6, 10, topic, envelope(envelope(topic, int64(7)), bytes([mode])), **options)


def set_properties(upserts, removals=(), **options):
    pairs = [envelope(blob(name), blob(value)) for name, value in upserts.items()]
    lists = [struct.pack("<i", len(items)) + b"".join(items) for items in (pairs, [*map(blob, removals)])]
    return command(20, 0, int64(1), envelope(*lists), **options)


def frame(metadata):
    checked = struct.pack("<Ibi", crc32c(metadata), 1, len(metadata))
    return struct.pack("<I", crc32c(checked)) + checked + metadata


def controller_snapshot(end, term, cluster=CLUSTER, state=b"state", voters=b"voters"):
    payload = envelope(b"\1" + UUID(cluster).bytes) + state
    metadata = int64(end - 1) + int64(term) + b"\x40" + voters + int64(-(2**43)) + int64(0)
    return frame(metadata) + struct.pack("<BBII", 4, 0, len(payload), crc32c(payload)) + payload


def kvstore_batch(changes, offset):
    """None removes a key."""
    pairs = [(key, b"\0" if value is None else b"\1" + blob(value)) for key, value in changes.items()]
    return batch(4, pairs, offset)


def node_uuid(node_id):
    return str(UUID(int=0xABCD << 100 | node_id))


def identity_entries(node_id, cluster=CLUSTER):
    return {
        b"\x03node_uuid": UUID(node_uuid(node_id)).bytes,
        b"\x03cluster_uuid": UUID(cluster).bytes,
        b"\x03configuration_invariants": struct.pack("<BiH", 0, node_id, 2),
    }


def flip(path, position):
    with path.open("r+b") as file:
        file.seek(position, 0 if position >= 0 else 2)
        byte = file.read(1)[0]
        file.seek(-1, 1)
        file.write(bytes([byte ^ 0x10]))
