import base64
import hashlib
import json
import random
import struct
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from logkeel.archive.objects import envelope
from logkeel.archive.objects.header import Header, Identity, Section
from logkeel.archive.objects.keyring import Keyring, generate_key, parse_key
from logkeel.archive.objects.runs import Mark, Run, join
from logkeel.archive.objects.timeline_file import Origin, TimelineInfo, decode_timeline, encode_timeline
from logkeel.archive.reading.timeline import ObjectDamaged
from logkeel.errors import ConfigError, KeyUnavailable, LimitExceeded, MalformedData, UnsupportedVersion
from logkeel.formats.kafka.framing import KafkaFraming
from tests.support.builders.archive_model import Scene, virtual
from tests.support.builders.second_reader import read_object

IDENTITY = Identity(cluster_id="c", batch_format="model", controller=False)
RUN = Run(partition=0, start=0, end=2, data=b"a secret password", records=2, marks=(Mark(2, 5, True),))
KEYRINGS = pytest.mark.parametrize("keyring", [Keyring(), Keyring([b"k" * 32])], ids=["plain", "encrypted"])


def header_of(runs, keyring):
    sections = tuple(Section.of(run) for run in runs)
    fields = {"key": "k", "log": "kraft", "timeline": 1, "written_at": 1, "captured_at": 1}
    return Header(identity=IDENTITY, partitions=sections, encryption=keyring.fresh(), **fields)


def sealed(keyring, runs=(RUN,)):
    return envelope.seal(header_of(runs, keyring), [[run] for run in runs], keyring)


def with_header(data, edit):
    """The object with another header, and checksums to match."""
    size = envelope.header_size(data)
    fields = json.loads(data[8 : size - 32])
    edit(fields)
    text = json.dumps(fields).encode()
    head = data[:4] + struct.pack("<I", len(text) + 32) + text
    rest = head + hashlib.sha256(head).digest() + data[size:-32]
    return rest + hashlib.sha256(rest).digest()


def damaged_forms(data):
    yield from (data[:size] for size in range(len(data)))
    yield data + b"\0"
    for bit in range(8 * len(data)):
        flipped = bytearray(data)
        flipped[bit // 8] ^= 1 << bit % 8
        yield bytes(flipped)


numbers = st.integers(0, 2**62)
runs = st.builds(
    Run,
    partition=st.integers(0, 2**31),
    start=st.integers(0, 9),
    end=st.integers(9, 2**62),
    data=st.binary(),
    records=numbers,
    epochs=st.lists(st.tuples(st.integers(-1, 2**31), numbers)).map(tuple),
    timestamps=st.none() | st.tuples(st.integers(-(2**63), 0), numbers),
    marks=st.lists(st.builds(Mark, numbers, numbers, st.booleans())).map(tuple),
)


@KEYRINGS
@given(st.lists(runs, max_size=4))
def test_an_object_gives_back_its_runs(keyring, given_runs):
    assert envelope.unseal(sealed(keyring, given_runs), keyring).runs == tuple(given_runs)


@pytest.mark.parametrize("key", [None, b"k" * 32])
def test_a_long_chain_is_stored_in_several_frames_and_comes_back_as_one_run(key):
    keyring = Keyring([key] if key else [])
    chain = [
        Run(
            partition=0, start=n, end=n + 1, data=bytes([n]) * 2**20, records=1, marks=(Mark(n + 1, n, True),)
        )
        for n in range(5)
    ]
    (whole,) = join(chain, KafkaFraming(), exact=False)
    data = envelope.seal(header_of([whole], keyring), [chain], keyring)

    assert envelope.unseal(data, keyring).runs == (whole,)
    assert read_object(data, key)[1][0]["content"] == whole.data
    assert key or data.count(zstandard.FRAME_HEADER) == 1 + 3  # the marks, and the content


@KEYRINGS
def test_every_flipped_bit_and_every_truncation_is_detected(keyring):
    for data in damaged_forms(sealed(keyring)):
        with pytest.raises(MalformedData):
            envelope.unseal(data, keyring)


def test_every_flipped_bit_and_every_truncation_of_a_timeline_file_is_detected():
    info = TimelineInfo(log="kraft", number=1, identity=IDENTITY, opened_at=1, reason="", starts={0: 4})
    for data in damaged_forms(encode_timeline(info)):
        with pytest.raises(MalformedData):
            decode_timeline(data)


@given(
    st.text(), st.dictionaries(numbers, numbers), st.none() | st.builds(Origin, end=numbers, epoch=numbers)
)
def test_a_timeline_file_is_json_and_gives_back_its_fields(text, starts, origin):
    identity = replace(IDENTITY, cluster_id=text)
    info = TimelineInfo(
        log="l", number=1, identity=identity, opened_at=1, reason=text, starts=starts, origin=origin
    )
    assert decode_timeline(encode_timeline(info)) == info
    assert json.loads(encode_timeline(info))["reason"] == text


@KEYRINGS
@virtual
async def test_swapped_and_renamed_objects_are_detected(keyring):
    scene = Scene()
    await scene.produce(1)
    daemon = scene.daemon(keyring=keyring)
    await scene.produce(3, every=2)
    await daemon.stop()
    first, second, third = scene.keys(".part")
    objects = scene.bucket.objects
    objects[first], objects[second] = objects[second], objects[first]
    scene.bucket.put(third.replace("4_", "5_"), objects[third])
    scene.bucket.delete(third)
    timeline = await scene.timeline(keyring=keyring)
    for entry in (await timeline.scan()).objects:
        with pytest.raises(ObjectDamaged, match="renamed or swapped"):
            await timeline.load(entry)
    assert len(timeline.damage) == 3


def test_an_encrypted_object_shows_neither_its_plaintext_nor_a_hash_of_it():
    data = sealed(Keyring([b"k" * 32]))
    digest = hashlib.sha256(RUN.data)
    assert all(trace not in data for trace in (b"secret", digest.digest(), digest.hexdigest().encode()))


def test_an_encrypted_header_cannot_be_altered_even_with_matching_checksums():
    keyring = Keyring([b"k" * 32])
    with pytest.raises(MalformedData, match="authentication"):
        envelope.unseal(with_header(sealed(keyring), lambda fields: fields.update(key="other")), keyring)


def test_a_missing_key_is_named_by_its_id():
    keyring = Keyring([b"k" * 32])
    with pytest.raises(KeyUnavailable, match=keyring.ids[0]):
        envelope.unseal(sealed(keyring), Keyring([b"x" * 32]))


def test_unknown_fields_are_ignored_and_a_newer_version_is_refused_by_name():
    keyring = Keyring()
    assert envelope.unseal(with_header(sealed(keyring), lambda f: f.update(new=[1])), keyring).runs == (RUN,)
    with pytest.raises(UnsupportedVersion, match="format version 3"):
        envelope.unseal(with_header(sealed(keyring), lambda f: f.update(version=3, partitions="?")), keyring)
    with pytest.raises(UnsupportedVersion, match="format version 3"):
        envelope.unseal(with_header(sealed(keyring), lambda f: f.update(version=3)), keyring)
    with pytest.raises(MalformedData, match="version"):
        envelope.unseal(with_header(sealed(keyring), lambda f: f.pop("version")), keyring)


def test_threads_seal_and_unseal_side_by_side():
    def round_trip(seed):
        runs = [
            replace(RUN, partition=n, data=random.Random(seed).randbytes(300 * n) * 500) for n in range(4)
        ]
        return envelope.unseal(sealed(Keyring(), runs), Keyring()).runs == tuple(runs)

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(round_trip, range(40)))


@pytest.mark.parametrize("claimed", [17, 2**40])
def test_a_compression_bomb_is_refused_in_little_memory(claimed):
    data = sealed(Keyring(), [replace(RUN, marks=())])
    stream = zstandard.ZstdCompressor().compressobj(size=2**30)
    bomb = b"".join([*(stream.compress(bytes(2**24)) for _ in range(64)), stream.flush()])
    data = data[: envelope.header_size(data) + 8] + bomb + data[-40:]
    data = with_header(data, lambda fields: fields["partitions"][0].update(size=claimed))
    tracemalloc.start()
    with pytest.raises(LimitExceeded, match="the limit is"):
        envelope.unseal(data, Keyring())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**20


def test_a_bomb_in_a_later_frame_is_not_unpacked():
    data = sealed(Keyring(), [replace(RUN, marks=())])
    data = with_header(data[:-40] + zstandard.compress(bytes(2**25)) + data[-40:], lambda fields: None)
    tracemalloc.start()
    with pytest.raises(MalformedData, match="not what its header describes"):
        envelope.unseal(data, Keyring())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**20


def test_an_oversized_header_is_refused_before_it_is_read():
    with pytest.raises(LimitExceeded, match="header"):
        envelope.header_size(sealed(Keyring())[:4] + struct.pack("<I", 2**31))


@pytest.mark.parametrize("form", ["{}", "{}\r\n", "\ufeff{}\n", "  {}  \n\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_key_file_is_read_as_people_save_it(form, encoding):
    key = generate_key()
    text = form.format(key) if encoding == "utf-8" else form.format(key).lstrip("\ufeff")
    assert parse_key(text.encode(encoding), "f") == parse_key(key.encode(), "f")


@pytest.mark.parametrize("content", [b"", b"hunter2", b"\xff" * 32, b"ab" * 32])
def test_a_file_without_a_key_is_refused_without_showing_it(content):
    with pytest.raises(
        ConfigError, match=r"^f does not hold 32 bytes in base64; `logkeel keygen` makes a key$"
    ):
        parse_key(content, "f")


@settings(max_examples=30)
@given(st.binary(min_size=32, max_size=32), st.sampled_from([base64.encodebytes, base64.urlsafe_b64encode]))
def test_any_key_survives_a_round_trip_in_either_alphabet(key, encode):
    assert parse_key(encode(key), "file") == parse_key(encode(key).rstrip(b"=\n"), "file") == key
