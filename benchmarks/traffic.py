"""What a slow controller costs in bytes and requests. Days pass on virtual time, through the real archive."""

import asyncio
import math
import random
from collections import Counter

from benchmarks.batches import Batches
from benchmarks.rig import measure, rclone_env, report, require
from logkeel.archive.backup import Backup
from logkeel.archive.objects.runs import Run
from logkeel.archive.rules.flush_policy import FlushPolicy
from logkeel.archive.runtime import Runtime
from logkeel.archive.source import Continues, Opening, Reading, SnapshotOffer
from logkeel.base.tasks import monotonic
from logkeel.config.daemon import LoggingSettings
from logkeel.daemon.log_output import configure_logging
from logkeel.daemon.supervisor import Supervisor
from logkeel.formats.framings import FRAMINGS
from logkeel.formats.log_kinds import KRAFT_LOG
from logkeel.sources.kraft.commit_check import release
from logkeel.sources.kraft.common import kraft_identity
from logkeel.stores.counting import CountingStore
from tests.simulation.bucket import Bucket, Client
from tests.simulation.cluster import BOOT_TIME
from tests.simulation.virtual_time import run_virtual
from tests.support.machine import RECORDED

HOUR, DAY = 3600, 86400
SNAPSHOT = (
    RECORDED / "kraft-rich/log-dir/__cluster_metadata-0" / f"{247:020}-{4:010}.checkpoint"
).read_bytes()
_POLL = 10
"""Seconds between looks at the log. The daemon looks more often, which costs the store nothing."""


class UnbrokenLog:
    """Source and session in one, for a log that starts at 0 and always continues its backup."""

    async def connect(self):
        return self

    async def judge(self, timeline, catalog):
        return Continues(cursor=catalog.ends)

    async def opening(self):
        return Opening(starts={0: 0})

    async def contexts(self):
        return []

    async def close(self):
        pass


class SlowController(UnbrokenLog):
    """Two no-ops a second, a snapshot an hour, and a change now and then."""

    log, identity = KRAFT_LOG, kraft_identity("benchmark")

    def __init__(self, seconds, change_every=None):
        batches = Batches(0, 1)
        self.batches = [
            (batches.change if change_every and not tick % (2 * change_every) else batches.noop)(
                int(BOOT_TIME * 1000) + tick * 500
            )
            for tick in range(2 * (seconds + 2 * _POLL))
        ]

    async def read(self, cursor, room):
        await asyncio.sleep(_POLL)
        start, end = cursor[0], int(monotonic() * 2)
        found = release(
            b"".join(self.batches[start:end]), start=start, end=end, epoch_before=1, leader_epoch=1
        )
        return Reading(
            committed={0: end}, asked_at=BOOT_TIME + monotonic(), runs=[found.run], changes=found.changes
        )

    async def snapshots(self):
        hours = range(1, int(monotonic() / HOUR) + 1)
        return [
            SnapshotOffer(ends={0: hour * HOUR * 2}, epoch=1, timestamp=int(BOOT_TIME + hour * HOUR) * 1000)
            for hour in hours
        ]

    async def read_snapshot(self, offer):
        yield Run(partition=0, start=offer.ends[0], end=offer.ends[0], data=SNAPSHOT)


def start_daemon(client):
    runtime = Runtime(wall=lambda: BOOT_TIME + monotonic(), chance=client.chance, thread_above=math.inf)
    return Supervisor(Backup(CountingStore(client), FRAMINGS, None, runtime), once=None, shutdown_timeout=5)


def monthly_bill(day):
    """In dollars, at S3 Standard's list prices."""
    return 30 * (5 * (day["put"] + day["list"]) + 0.4 * day["get"]) / 1e6


async def _hourly_totals(controller, hours, daemons):
    """After each hour: the requests by operation, and the bytes uploaded, of all daemons together."""
    bucket, chance, rosters = Bucket(), random.Random(1), []
    for _ in range(daemons):
        rosters.append(start_daemon(Client(bucket, chance)))
        rosters[-1].add(controller, FlushPolicy())
        await asyncio.sleep(chance.uniform(0, _POLL / daemons))
    totals, stores = [], [supervisor.backup.store for supervisor in rosters]
    for hour in range(1, hours + 1):
        await asyncio.sleep(hour * HOUR - monotonic())
        totals.append(sum((Counter(store.calls, bytes=store.bytes_up) for store in stores), Counter()))
    log_backups = [supervisor.log_backups[KRAFT_LOG] for supervisor in rosters]
    if any(log_backup.progress.errors for log_backup in log_backups):
        raise SystemExit(f"a daemon failed: {[log_backup.progress.problems for log_backup in log_backups]}")
    for supervisor in rosters:
        await supervisor.stop()
    return totals


def _synced_by_rclone(rig, controller):
    """Only the log file is in the directory, which spares rclone Kafka's index files."""
    folder = rig.new_folder()
    with rig.store() as (store, relay):
        for minute in range(61):
            (folder / "log").write_bytes(b"".join(controller.batches[: 2 * (DAY + 60 * minute)]))
            measure(["rclone", "sync", folder, store["url"].replace("s3://", "bucket:")], rclone_env(store))
            if minute == 0:
                relay.bytes_up = 0
        return relay.bytes_up


def bytes_and_requests(rig):
    require("rclone")
    configure_logging(LoggingSettings(), quiet=True)
    controller = SlowController(2 * DAY, change_every=60)
    totals = run_virtual(_hourly_totals(controller, 48, daemons=3))
    hourly = [totals[hour]["bytes"] - totals[hour - 1]["bytes"] for hour in range(24, 48)]
    baseline, mean = _synced_by_rclone(rig, controller), sum(hourly) / len(hourly)
    figure = (
        f"{mean / 1024:.0f} KiB on average over the second day, at most {max(hourly) / 1024:.0f} KiB; rclone "
        f"{baseline / 2**20:.0f} MiB in its first hour; 1/{baseline / mean:.0f}, at worst "
        f"1/{baseline / max(hourly):.0f}"
    )
    report("uploaded in an hour, with a change a minute", figure, "1/100", max(hourly) * 100 <= baseline)
    report("requests in that day", _by_operation(totals[47] - totals[23]))

    totals = run_virtual(_hourly_totals(SlowController(2 * DAY), 48, daemons=3))
    day = totals[47] - totals[23]
    report("three idle sidecars in a day", _by_operation(day), "3,500", day["put"] + day["list"] < 3500)


def _by_operation(counts):
    requests = ", ".join(f"{counts[name]} {name.upper()}" for name in ("put", "list", "get", "delete"))
    return f"{requests}; {counts['bytes'] / 2**20:.1f} MiB uploaded"
