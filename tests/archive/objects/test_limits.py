"""The limits that docs/internals/format.md states, at their real values."""

import json
import resource
import subprocess
import tracemalloc
from functools import partial

import pytest
import zstandard
from crc32c import crc32c

from logkeel.archive.objects import envelope
from logkeel.archive.objects.keyring import Keyring
from logkeel.archive.objects.marks import MAX_REPEATED_MARKS, decode_marks
from logkeel.errors import LimitExceeded, MalformedData
from logkeel.formats.kafka import batch as kafka_batch
from logkeel.formats.kafka import records as kafka_records
from logkeel.formats.kafka import splicing, varints
from logkeel.formats.kafka.compression import Codec
from logkeel.formats.redpanda import batch as redpanda_batch
from logkeel.formats.topics.context import decode_context
from tests.fuzz import drivers
from tests.support.builders.backups import StoredTopic
from tests.support.cli import COMMAND
from tests.support.machine import ROOT

MIB = 2**20
SECTION = {"partition": 0, "start": 0, "end": 1}
LARGE = SECTION | {"size": 200 * MIB}
IDENTITY = {"cluster_id": "c", "batch_format": "model", "controller": False}
WRONG_LIST, WRONG_MAP = [None] * 5000, dict.fromkeys(range(5000))


def header(**changes):
    usual = {"version": 1, "key": "k", "log": "l", "timeline": 1, "written_at": 1, "captured_at": 1}
    return json.dumps(usual | {"identity": IDENTITY, "partitions": [SECTION]} | changes).encode()


def zeros(size):
    stream = zstandard.ZstdCompressor(level=1).compressobj(size=size)
    pieces = [stream.compress(bytes(min(MIB, size - at))) for at in range(0, size, MIB)]
    return b"".join([*pieces, stream.flush()])


def batch(body, **changes):
    empty = kafka_batch.read_header(kafka_records.build_batch([], base_offset=0, end_offset=1))
    fields = {"length": empty.length + len(body), "record_count": 1} | changes
    return kafka_batch.HEADER.pack(*empty._replace(**fields)) + body


def test_the_documented_limits_are_those_in_force():
    table = (ROOT / "docs/internals/format.md").read_text().partition("## Limits")[2]
    sizes = {
        "Header": envelope.MAX_HEADER_BYTES,
        "Marks, decompressed": envelope.MAX_MARKS_BYTES,
        "Marks beyond the size of the content": envelope.SPARE_MARKS_BYTES,
        "Any other JSON but an encryption record": envelope.MAX_JSON_BYTES,
        "Content, decompressed": envelope.MAX_CONTENT_BYTES,
        "One batch, or one record": kafka_batch.MAX_BATCH_BYTES,
        "One batch's records, decompressed": kafka_records.MAX_DECOMPRESSED_BYTES,
    }
    for what, size in sizes.items():
        assert f"| {what} | {size // MIB} MiB |" in table
    assert f"| Marks that repeat an offset | {MAX_REPEATED_MARKS:,} |" in table
    assert f"| Values in any JSON but marks | {envelope.MAX_JSON_VALUES:,} |" in table
    assert f"| Headers of one record | {kafka_records.MAX_RECORD_HEADERS:,} |" in table
    assert f"| Records of one batch, in a restore of a topic | {splicing.MAX_RAW_RECORDS:,} |" in table


def refusal_peak(limit, read):
    tracemalloc.start()
    try:
        with pytest.raises(LimitExceeded, match=f"limit (is|of) {limit}"):
            read()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_an_object_one_byte_past_a_limit_is_refused_before_any_allocation():
    cases = {
        16 * MIB: drivers.frame(0, b"")[:4] + (16 * MIB + 1).to_bytes(4, "little"),
        64 * MIB: drivers.sealed(header(partitions=[LARGE]), drivers.frame(1, zeros(64 * MIB + 1))),
        4 * MIB: drivers.sealed(header(), drivers.frame(1, zeros(4 * MIB + 1))),
        256 * MIB: drivers.sealed(header(partitions=[SECTION | {"size": 256 * MIB + 1}]), b""),
    }
    for limit, data in cases.items():
        assert refusal_peak(limit, lambda data=data: envelope.unseal(data, Keyring())) < MIB


@pytest.mark.parametrize("item", [b"[0,0,true],", b"[1,1700000000000,true],", b"[],", b"0,"])
def test_marks_that_expand_within_the_limit_are_refused_without_being_built(item):
    marks = zstandard.compress(b"[[" + item * (63 * MIB // len(item)) + b"[0,0,true]]]")
    data = drivers.sealed(header(partitions=[LARGE]), drivers.frame(1, marks) + zeros(200 * MIB))
    tracemalloc.start()
    try:
        with pytest.raises(MalformedData, match="its marks"):
            envelope.unseal(data, Keyring())
        assert tracemalloc.get_traced_memory()[1] < 70 * MIB
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "text",
    [b"[]", b"[[],[]]", b"[[[1,2,true],]]", b"[[[1,2]]]", b"[[[1.5,2,true]]]", b"[[]]x", b"[[", b"null"],
)
def test_marks_that_do_not_fit_one_section_are_refused(text):
    with pytest.raises(MalformedData):
        decode_marks(text, 1)


@pytest.mark.parametrize("indent", [None, 2])
def test_marks_are_read_as_json_is(indent):
    marks = [[], [[1, -1, True], [2**62, 1700000000000, False]], []]
    decoded = decode_marks(json.dumps(marks, indent=indent).encode(), 3)
    assert [[list(mark) for mark in section] for section in decoded] == marks


@pytest.mark.parametrize("item", [b"[],", b"[[[0]]],", b"0,"])
def test_json_of_too_many_values_is_refused_before_it_is_parsed(item):
    junk = b'{"unknown":[' + item * 1_000_000 + b"0],"
    for read in (
        partial(envelope.read_header, drivers.sealed(junk + header()[1:], b"")),
        partial(decode_context, {"topic.json": junk + b'"name":"a"}'}),
    ):
        assert refusal_peak(1_000_000, read) < 2 * len(junk)


def test_json_of_one_long_text_is_refused_before_it_is_parsed():
    files = {"topic.json": b'{"name":"%s"}' % (b"a" * 32 * MIB)}
    assert refusal_peak(32 * MIB, partial(decode_context, files)) < MIB


def test_verify_names_small_objects_that_expand_within_a_gibibyte(tmp_path):
    topic = StoredTopic(tmp_path / "store", "t")
    parts = [topic.capture(second, [(b"k", b"v")]) for second in range(1, 21)]
    marks = zstandard.compress(b"[[" + b"[0,0,true]," * (63 * MIB // 11) + b"[0,0,true]]]")
    for path in parts:
        data = path.read_bytes()
        path.write_bytes(drivers.sealed(data[8 : envelope.header_size(data) - 32], drivers.frame(1, marks)))
    done = subprocess.run(
        [*COMMAND, "verify", "--store", tmp_path / "store"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30)),
        capture_output=True,
        text=True,
        check=False,
    )
    assert (done.returncode, done.stderr) == (1, "")
    assert all(f"{path.name} is damaged" in done.stdout for path in parts)


def test_a_batch_past_its_limit_is_refused_by_its_header():
    assert refusal_peak(128 * MIB, lambda: kafka_batch.read_header(batch(b"", length=128 * MIB + 1))) < MIB
    head = redpanda_batch.HEADER.pack(0, 128 * MIB + 1, *[0] * 11)[4:]
    head = crc32c(head).to_bytes(4, "little") + head
    assert refusal_peak(128 * MIB, lambda: redpanda_batch.read_header(head)) < MIB


def test_a_record_with_too_many_headers_is_refused_before_they_are_read():
    record = b"\0\0\0\1\1" + varints.signed(MIB + 1) + b"\0\1" * (MIB + 1)
    data = batch(varints.signed(len(record)) + record)
    assert refusal_peak(MIB, lambda: list(kafka_records.read_records(data))) < 3 * len(data)


def test_a_batch_that_inflates_to_gigabytes_is_refused_at_the_limit():
    data = batch(zeros(16 * MIB) * 1024, attributes=Codec.ZSTD)
    assert refusal_peak(256 * MIB, lambda: list(kafka_records.read_records(data))) < 300 * MIB


@pytest.mark.parametrize(
    ("read", "data"),
    [
        (drivers.object_fields, header(partitions=WRONG_LIST)),
        (drivers.object_fields, header(partitions=[SECTION | {"epochs": WRONG_LIST}])),
        (drivers.object_fields, header(context={"files": WRONG_LIST})),
        (drivers.object_fields, header(snapshot={"timestamp": 1, "ends": WRONG_MAP})),
        (drivers.timeline_file, header(starts=WRONG_MAP)[:-1]),
        *(
            (drivers.context_file, json.dumps({name: WRONG_MAP}).encode())
            for name in ("overrides", "effective", "log_starts", "tiered")
        ),
    ],
    ids=range(9),
)
def test_json_that_is_wrong_throughout_is_refused_at_its_first_wrong_item(read, data):
    with pytest.raises(MalformedData, match="its JSON is wrong") as caught:
        read(data)
    assert caught.value.__context__.error_count() < 10
