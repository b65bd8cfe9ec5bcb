"""Reading back, from a leader that is scripted so that it can lose and change batches."""

import asyncio

import pytest

from logkeel.base.progress_bar import NoProgressBar
from logkeel.errors import SourceDenied
from logkeel.formats.kafka.batch import read_header, walk
from logkeel.formats.kafka.records import Record, build_batch
from logkeel.kafka.brokers.partition_log import LogRange
from logkeel.restore.topics.read_back import EarlyReadBack, ReadBack

START, END = 10, 22


class Leader:
    def __init__(self):
        self.batches = {
            offset: build_batch([Record(offset, 0, None, bytes([offset]) * 2**20)])
            for offset in range(START, END)
        }
        self.asked, self.denied = [], False

    async def fetch(self, offset, size):
        self.asked.append(offset)
        if self.denied:
            raise SourceDenied("no Read")
        return list(walk(self.batches[offset]))


def written(leader):
    read_back, head_start = ReadBack(leader), EarlyReadBack()
    for offset, batch in leader.batches.items():
        read_back.note_arrival(offset, read_header(batch).crc, len(batch))
        head_start.offer(read_back)
    return read_back, head_start


@pytest.mark.parametrize(
    ("changed", "log_start", "identical"),
    [(None, START, True), (START, START, False), (END - 1, START, False), (None, START + 1, False)],
)
async def test_each_batch_is_read_once_and_a_change_or_a_later_deletion_is_found(
    changed, log_start, identical
):
    read_back, head_start = written(leader := Leader())
    if changed:
        leader.batches[changed] = build_batch([Record(changed, 0, None, bytes(2**20))])
    reading = asyncio.create_task(head_start.run())
    await asyncio.sleep(0)
    reading.cancel()
    assert read_back.unread(END) == 3

    await read_back.finish(END, NoProgressBar())

    assert leader.asked == list(range(START, END))
    assert read_back.is_identical(LogRange(start=log_start, end=END)) is identical


async def test_a_failure_to_read_early_is_raised_only_at_the_end():
    read_back, head_start = written(leader := Leader())
    leader.denied = True
    await head_start.run()
    with pytest.raises(SourceDenied):
        await read_back.finish(END, NoProgressBar())
