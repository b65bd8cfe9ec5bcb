"""Finding the cut over a million transactions, none of which is old enough to be passed over."""

import asyncio
import sys
from pathlib import Path

from benchmarks.rig import measure, report
from logkeel.archive.backup import Backup
from logkeel.archive.objects.header import Identity
from logkeel.archive.objects.keys import TOPICS, Kind
from logkeel.archive.objects.runs import Run
from logkeel.archive.objects.timeline_file import TimelineInfo
from logkeel.archive.writing.writer import Writer
from logkeel.base.progress_bar import NoProgressBar
from logkeel.formats.framings import FRAMINGS
from logkeel.formats.kafka.batch import HEADER
from logkeel.formats.kafka.framing import KafkaFraming
from logkeel.replay.points import Point, choose_timeline
from logkeel.replay.selection import select
from logkeel.replay.topic_records import raw_runs
from logkeel.restore.common_cut import cut_together
from logkeel.stores.directory.store import DirectoryStore
from tests.support.builders.transaction_logs import OFFSETS, START, STATE, Brokers, Worker

WORKERS, ROUNDS_PER_SEGMENT, BEHIND = 8, 2500, 5
RESTORED = ("orders", "debits", "credits", OFFSETS[0])
_OFFSET_AT = -(8 + 4 + 2 + 8 + 1)
"""Of a commit's offset, from its batch's end: an epoch, empty metadata, a time and no headers follow it."""


def _one_round():
    """The bank, in version 1: each worker's order, debit, credit and offset, and three records of state."""
    brokers = Brokers()
    workers = [Worker(brokers, number) for number in range(WORKERS)]
    brokers.logs[STATE, 0].clear()
    for worker in workers:
        brokers.append(("orders", 0))
        worker.run(("debits", 0), ("credits", 0), source=("orders", 0))
    return {name: batches for (name, _), batches in brokers.logs.items()}, brokers.now - START + 1


def _repeated(name, batches, rounds, period):
    """The CRCs are left as they were, since nothing here reads them."""
    data, parsed = bytearray(), [(list(HEADER.unpack_from(each)), each[HEADER.size :]) for each in batches]
    for number in rounds:
        for index, (fields, body) in enumerate(parsed):
            time = fields[7] + number * period
            data += HEADER.pack(number * len(batches) + index, *fields[1:7], time, time, *fields[9:11], 1, 1)
            data += body
            if name == OFFSETS[0] and index % 2 == 0:
                data[_OFFSET_AT : _OFFSET_AT + 8] = (number * WORKERS + index // 2 + 1).to_bytes(8)
    start, end = rounds.start * len(batches), rounds.stop * len(batches)
    return Run(partition=0, start=start, end=end, data=bytes(data), records=end - start, epochs=((0, start),))


async def _fill(folder, rounds):
    backup, (logs, period) = Backup(DirectoryStore(folder, create=True), FRAMINGS), _one_round()
    for name, batches in logs.items():
        identity = Identity(
            cluster_id="bank", topic_id=name, batch_format=KafkaFraming.name, controller=False
        )
        info = TimelineInfo(
            log=TOPICS + name, number=1, identity=identity, opened_at=START, reason="a benchmark"
        )
        writer, last = Writer(await backup.create_timeline(info)), rounds - BEHIND * (name == "credits")
        for first in range(0, last, ROUNDS_PER_SEGMENT):
            run = _repeated(name, batches, range(first, min(first + ROUNDS_PER_SEGMENT, last)), period)
            await writer.upload(await writer.seal_runs(Kind.SEGMENT, [run], START + rounds * period))


async def _plan(folder, what):
    backup = Backup(DirectoryStore(folder, create=False), FRAMINGS)
    selections = {
        name: await select(await choose_timeline(backup, name, None), Point(), skip_damaged=False)
        for name in (*RESTORED, STATE)
    }
    if what == "read":
        for selection in selections.values():
            async for run in raw_runs(selection):
                for _ in KafkaFraming().split(run.data):
                    pass
        return
    del selections[STATE]
    sound = (await cut_together(backup, selections, None, NoProgressBar(), go_back=True)).sound
    assert sound.left_out == BEHIND * WORKERS, sound.left_out
    assert not (sound.unmatched.transactions or sound.partial.transactions)


def million_transactions(rig):
    folder, rounds = rig.new_folder(), rig.scaled(1_000_000 // WORKERS)
    asyncio.run(_fill(folder, rounds))
    cut, walk = (measure([sys.executable, "-m", __name__, folder, what]) for what in ("cut", "read"))
    figure = (
        f"{cut.seconds:.1f} s ({cut.cpu_seconds:.1f} s of CPU) and {cut.peak_mib:.0f} MiB; "
        f"only splitting the same logs into batches takes {walk.cpu_seconds:.1f} s of CPU"
    )
    met = cut.seconds <= 30 and cut.peak_mib <= 512
    report(f"{rounds * WORKERS:,} transactions", figure, "30 s and 512 MiB", met)


if __name__ == "__main__":
    asyncio.run(_plan(Path(sys.argv[1]), sys.argv[2]))
