import random
from unittest.mock import Mock

import pytest

from logkeel.kafka.wire.frames import Frames


@pytest.mark.parametrize("seed", range(20))
def test_replies_are_whole_however_they_arrive_and_one_read_takes_all_that_has_arrived(seed):
    chance, delivered = random.Random(seed), []
    replies = [chance.randbytes(chance.choice([1, 4, 50, 40_000, 300_000])) for _ in range(20)]
    stream = memoryview(b"".join(len(reply).to_bytes(4) + reply for reply in replies))
    frames = Frames(Mock(), delivered.append)
    while stream:
        size = chance.choice([1, 3, 1000, 100_000])
        arrived, stream = stream[:size], stream[size:]
        frames.get_buffer(len(arrived))[: len(arrived)] = arrived
        frames.buffer_updated(len(arrived))
    assert delivered == replies
