"""Backing a stand-in Redpanda node up in this process, and looking at what was stored."""

import asyncio
from contextlib import asynccontextmanager
from pathlib import Path

from logkeel.archive.backup import Backup
from logkeel.archive.objects.keys import Kind
from logkeel.archive.reading.reader import read_snapshot_file
from logkeel.base.progress_bar import NoProgressBar
from logkeel.config.settings import Settings
from logkeel.daemon.service import open_supervisor
from logkeel.formats.framings import FRAMINGS
from logkeel.replay.points import Cut, end_of
from logkeel.restore.redpanda.execution import plan_restore, write_node
from logkeel.stores.directory.store import DirectoryStore
from tests.support.cli import logkeel
from tests.support.redpanda import files
from tests.support.redpanda.node import Written


def config_for(store, directory, admin=None, **redpanda):
    section = {"data_directory": directory, "flush_interval": 0.01, **redpanda}
    if admin:
        node_config = Path(directory).parent / "redpanda.yaml"
        node_config.write_text("redpanda: {}\n")
        section = {"admin_url": admin.url, "config_file": node_config, **section}
    return {"store": {"url": str(store)}, "redpanda": section, "archive": {"gap_wait": 0.01}}


async def back_up_once(store, directory, admin=None):
    """The failure, if there was one. Without an admin API, the files are taken as committed."""
    settings = Settings(**config_for(store, directory, admin))
    async with open_supervisor(settings, once=True, assume_committed=admin is None) as supervisor:
        return (await supervisor.finish()).get("redpanda")


@asynccontextmanager
async def following(store, admin, **redpanda):
    """The daemon's follower of a node."""
    async with open_supervisor(
        Settings(**config_for(store, admin.node.path, admin, **redpanda))
    ) as supervisor:
        yield supervisor.log_backups["redpanda"]


async def until(condition):
    async with asyncio.timeout(120):
        while not condition():
            await asyncio.sleep(0.01)


async def durable(log_backup, end, timeline=1):
    progress = log_backup.progress
    await until(
        lambda: progress.timeline == timeline and progress.backlog and progress.backlog.durable[0] >= end
    )


async def timelines(store):
    return (await Backup(DirectoryStore(Path(store), create=False), FRAMINGS).timelines("redpanda")).readable


async def only_timeline(store):
    (timeline,) = await timelines(store)
    return timeline


async def stored_batches(timeline):
    """Every batch of every object, whether or not a reader would choose that copy."""
    found = set()
    for entry in (await timeline.scan()).objects:
        (run,) = (await timeline.load(entry)).runs
        offset = run.start
        for data in files.split(run.data):
            found.add(Written(offset, run.epoch_at(offset), data))
            offset += files.width(data)
    return sorted(found, key=lambda written: written.offset)


async def stored_snapshots(timeline):
    return {e.name.position: await read_snapshot_file(timeline, e) for e in (await timeline.scan()).snapshots}


async def context_keys(timeline):
    return await timeline.list(Kind.CONTEXT)


async def restore(timeline, target, end=None, node_id=None):
    catalog = await timeline.scan()
    cut = Cut(ends=end_of(catalog) if end is None else {0: end})
    plan = await plan_restore(timeline, catalog, cut, node_id)
    await write_node(timeline, plan, target, NoProgressBar())
    return plan


def batches_in(folder):
    """Of a directory of segments, each of which must start where its name says."""
    found = []
    for path in Path(folder).glob("*-v1.log"):
        offset, term, _ = path.name.split("-")
        offset = int(offset)
        for data in files.split(path.read_bytes()):
            assert data == files.at_offset(data, offset)
            found.append(Written(offset, int(term), data))
            offset += files.width(data)
    return sorted(found, key=lambda written: written.offset)


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def exported(store, target, *options):
    logkeel("export", "redpanda", "--format", "segments", "--store", store, "--to", target, *options)
    return target
