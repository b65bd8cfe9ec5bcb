"""Whether an old backup costs more to open than a young one: a month and a year of an idle controller."""

import asyncio
import shutil
import sys
import time
from array import array

from benchmarks.batches import Batches
from benchmarks.rig import MIB, measure, report
from benchmarks.traffic import HOUR, SNAPSHOT
from logkeel.archive.backup import Backup
from logkeel.archive.objects.context import Context
from logkeel.archive.objects.keys import Kind
from logkeel.archive.objects.runs import Run
from logkeel.archive.objects.timeline_file import TimelineInfo
from logkeel.archive.source import SnapshotOffer
from logkeel.archive.writing.writer import Writer
from logkeel.base.tasks import fetch_all
from logkeel.config.store import StoreSettings
from logkeel.formats.framings import FRAMINGS
from logkeel.formats.kafka.kraft_files import (
    NOOP_BATCH_BYTES,
    PARTITION_FOLDER,
    parse_node_identity,
    segment_name,
)
from logkeel.formats.log_kinds import KRAFT_LOG
from logkeel.sources.kraft.common import kraft_identity
from logkeel.stores.opening import open_store
from tests.support.cli import COMMAND, write_config
from tests.support.machine import RECORDED

META = RECORDED / "kraft-rich/log-dir/meta.properties"
EPOCH, PER_HOUR = 4, 2 * HOUR


def _noops(start, end, timestamp):
    """Billions of bytes, so each column of the offsets is set at once."""
    data = bytearray(Batches(0, EPOCH).noop(timestamp)) * (end - start)
    offsets = array("q", range(start, end))
    if sys.byteorder == "little":
        offsets.byteswap()
    for column in range(8):
        data[column::NOOP_BATCH_BYTES] = offsets.tobytes()[column::8]
    return Run(
        partition=0,
        start=start,
        end=end,
        data=bytes(data),
        records=end - start,
        epochs=((EPOCH, start),),
        timestamps=(timestamp, timestamp),
    )


async def _fill(store, hours):
    """Full segments and hourly snapshots, as the daemon leaves them. Returns the log's last run."""
    end, now = hours * PER_HOUR + PER_HOUR // 2, int(time.time() * 1000)

    def moment(offset):
        return now - (end - offset) * 500

    async def snapshot(offset):
        async def content():
            yield Run(partition=0, start=offset, end=offset, data=SNAPSHOT)

        offer = SnapshotOffer(ends={0: offset}, epoch=EPOCH, timestamp=moment(offset))
        await writer.write_snapshot(offer, content())

    opened = await open_store(StoreSettings(**store).options())
    identity = kraft_identity(parse_node_identity(META.read_bytes()).cluster_id)
    info = TimelineInfo(
        log=KRAFT_LOG, number=1, identity=identity, opened_at=moment(0), reason="a benchmark", starts={0: 0}
    )
    writer = Writer(await Backup(opened, FRAMINGS).create_timeline(info))
    await writer.write_context(
        Context(subject="node-1", position=0, files={META.name: META.read_bytes()}), None
    )
    per_segment = 16 * MIB // NOOP_BATCH_BYTES + 1
    for start in range(0, end, per_segment):
        stop = min(start + per_segment, end)
        run = _noops(start, stop, moment(stop))
        await writer.upload(await writer.seal_runs(Kind.SEGMENT, [run], moment(stop)))
    await fetch_all(range(PER_HOUR, end, PER_HOUR), snapshot)
    await opened.close()
    return run


def _costs(rig, days):
    with rig.store() as (store, relay):
        last = asyncio.run(_fill(store | {"endpoint": rig.minio.endpoint}, days * 24))
        node = rig.new_folder()
        shutil.copy(META, node)
        (node / PARTITION_FOLDER).mkdir()
        (node / PARTITION_FOLDER / segment_name(last.start)).write_bytes(last.data)
        config = write_config(
            rig.new_folder() / "config", {"store": store, "kraft": {"metadata_log_dir": node}}
        )
        commands = {
            "start-up": ["run", "--once", "--assume-committed"],
            "status": ["status"],
            "a restore plan": ["restore", "kraft", "--node-id", "1", "--to", node / "restored", "--dry-run"],
        }
        costs = {}
        for label, arguments in commands.items():
            relay.exchanges.clear()
            seconds = measure([*COMMAND, *arguments, "--config", config]).seconds
            costs[label] = len(relay.exchanges), seconds
        return costs


def old_backup(rig):
    month, year = _costs(rig, rig.scaled(30)), _costs(rig, rig.scaled(365))
    for label, (requests, seconds) in year.items():
        fewer, quicker = month[label]
        figure = (
            f"a year {requests} requests in {seconds:.1f} s; a month {fewer} in {quicker:.1f} s; "
            f"{requests / fewer:.2f} times"
        )
        report(label, figure, "3 times", requests <= 3 * fewer)
