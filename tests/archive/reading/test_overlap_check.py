"""Reading across the places where objects meet."""

import tracemalloc
from contextlib import aclosing
from itertools import pairwise

import pytest

from logkeel.archive.objects.header import Identity
from logkeel.archive.objects.keys import Kind
from logkeel.archive.objects.ranges import Coverage, Span
from logkeel.archive.objects.runs import Disagreement, Run, run_of
from logkeel.archive.objects.timeline_file import TimelineInfo
from logkeel.archive.reading.reader import read_runs
from logkeel.archive.writing.writer import Writer
from logkeel.base.progress_bar import NoProgressBar
from logkeel.inspection.verify.timeline import ObjectChecker
from tests.simulation.cluster import BATCH, ModelFormat
from tests.support.builders.archive_model import Scene, virtual


async def stored(*objects):
    """Each object is a partition and the ends of its batches, the first of which is where it starts."""
    identity = Identity(cluster_id="c", batch_format=ModelFormat.name, controller=False)
    info = TimelineInfo(log="topics/t", number=1, identity=identity, opened_at=1, reason="", starts={})
    writer = Writer(timeline := await Scene().backup().create_timeline(info))
    ends = dict.fromkeys((partition for partition, _ in objects), 0)
    for partition, offsets in objects:
        data = b"".join(BATCH.pack(*edges, 1, 0, 0) for edges in pairwise(offsets))
        runs = {idle: Run(partition=idle, start=end, end=end) for idle, end in ends.items()}
        runs[partition] = Run(
            partition=partition, start=offsets[0], end=offsets[-1], data=data, records=len(offsets) - 1
        )
        await writer.upload(await writer.seal_runs(Kind.SEGMENT, list(runs.values()), 0))
        ends[partition] = offsets[-1]
    return timeline, await timeline.scan()


async def read(timeline, catalog):
    async with aclosing(read_runs(timeline, catalog, {}, catalog.ends)) as runs:
        return sum([len(run.data) async for run in runs])


async def verify(timeline, catalog):
    checker = ObjectChecker(timeline, catalog, NoProgressBar())
    for entry in catalog.objects:  # as the daemon does, a slice at a time
        await checker.check([entry])
    if checker.disagreements:
        raise Disagreement(checker.disagreements[0].message, None)
    assert (len(checker.read), timeline.damage) == (len(catalog.objects), {})


@pytest.mark.parametrize("use", [read, verify])
@virtual
async def test_memory_does_not_grow_with_the_partitions(use, monkeypatch):
    monkeypatch.setattr("logkeel.base.tasks.REQUESTS_IN_FLIGHT", 2)
    timeline, catalog = await stored(*((partition, range(4001)) for partition in range(40)))
    tracemalloc.start()
    try:
        await use(timeline, catalog)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 40 * 4000 * BATCH.size / 2


@pytest.mark.parametrize("use", [read, verify])
@virtual
async def test_overlapping_copies_of_a_partition_are_still_compared(use):
    await use(*await stored((0, [0, 2, 4]), (1, [0, 9]), (0, [2, 4, 6])))
    with pytest.raises(Disagreement, match="different batches at offset 2 of partition 0"):
        await use(*await stored((0, [0, 2, 4]), (1, [0, 9]), (0, [2, 3, 6])))


@virtual
async def test_a_read_that_starts_over_does_not_take_an_earlier_part_for_a_later_one():
    scene = Scene()
    await scene.produce(4)
    scene.history.epoch += 1
    await scene.produce(4)
    identity = scene.history.identity
    info = TimelineInfo(log="kraft", number=1, identity=identity, opened_at=1, reason="", starts={0: 0})
    writer = Writer(timeline := await scene.backup().create_timeline(info))

    async def write(start, end):
        batches = (batch.framed() for batch in scene.history.between(0, start, end))
        run = run_of(Span(partition=0, start=start, end=end), batches)
        return await writer.upload(await writer.seal_runs(Kind.PART, [run], 0))

    await write(4, 8)
    rival = await write(4, 6)
    catalog = await timeline.scan()
    scene.bucket.delete(rival.key)
    await write(0, 2)

    skipping = Coverage([Span(partition=0, start=0, end=4)])
    runs = [run async for run in read_runs(timeline, catalog, {}, {0: 8}, skipping=skipping)]
    assert [(run.start, run.end) for run in runs] == [(0, 2), (4, 8)]
