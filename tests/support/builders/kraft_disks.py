"""Small made-up clusters on disk, backed up and restored in the test's own process."""

from logkeel.archive.backup import Backup
from logkeel.config.settings import Settings
from logkeel.daemon.service import open_supervisor
from logkeel.errors import BackupDamaged
from logkeel.formats.framings import FRAMINGS
from logkeel.formats.kafka.kraft_files import PARTITION_FOLDER, segment_name, snapshot_name
from logkeel.formats.kafka.records import Record, build_batch
from logkeel.metadata.records import definitions as r
from logkeel.metadata.state.snapshot import fold_snapshot
from logkeel.restore.entries import sentence
from logkeel.restore.kraft.codes import WORDING
from logkeel.restore.kraft.plan import Request
from logkeel.restore.kraft.planner import draft_restore
from logkeel.stores.directory.store import DirectoryStore
from tests.support.builders.metadata_logs import ORDERS, an_id, broker, config, log, partition, replayed

CLUSTER = an_id(7000)
LATE = an_id(102)
PASSWORD = "a-keystore-password"
ALL_DOWN = ("--controllers-fenced", "--brokers-stopped")
"""In place of addresses, for a cluster that never ran."""


def election(*voters):
    listed = tuple(r.LeaderChangeVoter(voter_id=node) for node in voters)
    return r.LeaderChangeMessage(version=1, leader_id=voters[0], voters=listed, granting_voters=listed)


def founding(*voters, level=21):
    """Seven records: brokers 1 and 2, which hold `orders`, and a password."""
    return (
        election(*voters or (11,)),
        r.FeatureLevelRecord(name="metadata.version", feature_level=level),
        broker(1, fenced=False),
        broker(2, fenced=False),
        r.TopicRecord(name="orders", topic_id=ORDERS),
        partition(ORDERS),
        config("ssl.keystore.password", PASSWORD, "1", kind=4),
    )


LATE_TOPIC = (r.TopicRecord(name="late", topic_id=LATE), partition(LATE, replicas=(2,), isr=(2,), leader=2))


def disk(path, node, records=(), *, start=0, snapshots=None, cluster=CLUSTER):
    """A log directory whose log holds `records[start:]`. `snapshots` maps end offsets to their records."""
    path.mkdir(parents=True)
    identity = f"version=1\ncluster.id={cluster}\nnode.id={node}\ndirectory.id={an_id(800 + node)}\n"
    (path / "meta.properties").write_text(identity)
    if records:
        folder = path / PARTITION_FOLDER
        folder.mkdir()
        (folder / segment_name(start)).write_bytes(log(*records[start:], start=start))
        for end, held in (snapshots or ({start: records[:start]} if start else {})).items():
            folded = fold_snapshot(replayed(log(*held)).state, epoch=1, timestamp=1000 * (end - 1))
            (folder / snapshot_name(end, 1)).write_bytes(folded)
    return path


def replica(log_dir, name, topic_id, epochs):
    """A partition's directory with one record for each of `epochs`."""
    folder = log_dir / name
    folder.mkdir()
    (folder / "partition.metadata").write_text(f"version: 0\ntopic_id: {topic_id}")
    batches = (build_batch([Record(n, 0, None, b"x")], leader_epoch=epoch) for n, epoch in enumerate(epochs))
    (folder / segment_name(0)).write_bytes(b"".join(batches))
    return folder


async def back_up(store, log_dir):
    config = {
        "store": {"url": str(store)},
        "kraft": {"metadata_log_dir": log_dir},
        "archive": {"gap_wait": 0.01},
    }
    async with open_supervisor(Settings(**config), once=True, assume_committed=True) as supervisor:
        return (await supervisor.finish()).get("kraft")


async def stored(folder, records, *, gap=False, **options):
    """The store, under `folder`, that holds this log. With `gap`, it starts past the backup's end."""
    source = disk(folder / f"source-{len(list(folder.glob('source-*')))}", 11, records, **options)
    failure = await back_up(folder / "store", source)
    assert isinstance(failure, BackupDamaged) if gap else failure is None
    return folder / "store"


def opened(store):
    return Backup(DirectoryStore(store, create=False), FRAMINGS)


async def draft(store, *salvage, target=None, **request):
    return await draft_restore(
        opened(store), Request(salvage=tuple(map(str, salvage)), **request), target=target
    )


def said(drafted):
    """The plan's entries, by code. Each must have a sentence."""
    plan = drafted.plan
    entries = (*plan.stop_reasons, *plan.restarts, *plan.evidence, *plan.undone, *plan.edits, *plan.warnings)
    assert PASSWORD not in "".join(sentence(each, WORDING) for each in entries)
    return {each.code: each.facts for each in entries}


def orders(drafted):
    return drafted.state.topics[ORDERS].partitions[0]


def is_held(partition):
    return partition.leader == -1 and not (
        partition.isr or partition.eligible_leader_replicas or partition.last_known_elr
    )


def objects(store, pattern="*"):
    """The files that hold the log's batches, in order."""
    found = (path for path in store.rglob(pattern) if path.suffix in (".part", ".segment"))
    return sorted(found, key=lambda path: path.name)


def spoil(path):
    data = bytearray(path.read_bytes())
    data[-5] ^= 0xFF
    path.write_bytes(data)


def tree(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}
