"""Writing one node from a plan, so that a kill at any point can be made good.

1. `meta.properties` gives way to a note that Kafka neither starts from nor formats.
2. All that is new is staged inside each directory. Until then, the next run takes both steps back.
3. The note changes, and only renames are left. From then on, the next run repeats those, and needs no store.
4. The new `meta.properties` takes the note's place.

Nothing of Kafka's is deleted. What is in the way gets a name that Kafka ignores.
"""

import asyncio
import shutil
from collections.abc import Mapping
from pathlib import Path

from pydantic import TypeAdapter

from logkeel.archive.backup import Backup
from logkeel.base.progress_bar import NoProgressBar
from logkeel.base.staged_files import STAGE_PREFIX, replace_file, sync, writing_to
from logkeel.errors import Refused
from logkeel.formats.kafka.kraft_files import META_PROPERTIES, PARTITION_FOLDER, NodeIdentity
from logkeel.recovery.node.config import NodeConfig
from logkeel.recovery.node.directories import Unfinished
from logkeel.recovery.publication import OpenedPlan, Order, Orders
from logkeel.restore.cluster.writer import write_partitions
from logkeel.restore.kraft.evidence.disks import read_identity
from logkeel.restore.kraft.plan import Rename
from logkeel.restore.kraft.target import SNAPSHOT_MODE, WAIT_FILE, give_to_owner_of, meta_properties
from logkeel.restore.kraft.voters import new_directory_id

_STAGE = f"{STAGE_PREFIX}node"
_NEW_META, _RENAMES = f"{META_PROPERTIES}.new", "renames.json"
_CLEAN_SHUTDOWN = ".kafka_cleanshutdown"
_RENAMES_JSON = TypeAdapter(tuple[Rename, ...])


async def stage_node(backup: Backup, node: NodeConfig, opened: OpenedPlan, orders: Orders) -> Unfinished:
    """Steps 1 and 2."""
    order, skip = orders.by_node[node.id], orders.skip_damaged
    plan, note = opened.controllers.plan, Unfinished(moving=False, tag=order.report[:8])
    _require_inside(order.renames, node)
    ids = _directory_ids(node, opened)
    stages = {path: path / _STAGE for path in node.directories}
    with writing_to(node.metadata_dir):
        await asyncio.to_thread(_begin, node, note)
        if opened.cluster and not order.keeps_log:
            cluster = opened.cluster
            places = {(node.id, ids[path]): stages[path] for path in node.directories}
            await write_partitions(
                backup, cluster.plan.topics, cluster.logs, places, NoProgressBar(), skip_damaged=skip
            )
        elif order.logs:
            places = {(node.id, str(index)): stages[path] for index, path in enumerate(node.log_dirs)}
            await write_partitions(
                backup, order.topics, order.logs, places, NoProgressBar(), skip_damaged=skip
            )
        if node.is_controller and not order.keeps_log:
            (folder := stages[node.metadata_dir] / PARTITION_FOLDER).mkdir()
            if any(voter.id == node.id for voter in plan.voters):
                (folder / plan.snapshot_name).touch(SNAPSHOT_MODE)
                await asyncio.to_thread(
                    (folder / plan.snapshot_name).write_bytes, opened.controllers.snapshot
                )
        identities = {
            path: NodeIdentity(cluster_id=plan.source.cluster_id, node_id=node.id, directory_id=ids[path])
            for path in node.directories
        }
        await asyncio.to_thread(_complete_stages, node, identities, order)
    return note


def move_in(node: NodeConfig, note: Unfinished) -> None:
    """Steps 3 and 4. They can be repeated from any point."""
    home = node.metadata_dir
    with writing_to(home):
        replace_file(home / META_PROPERTIES, note._replace(moving=True).encode(node.id))
        if (listed := home / _STAGE / _RENAMES).exists():
            for each in _RENAMES_JSON.validate_json(listed.read_bytes()):
                _rename(each, note.tag)
            listed.unlink()
        for path in (path for path in node.directories if (path / _STAGE).exists()):
            for staged in sorted((path / _STAGE).iterdir()):
                # Kafka refuses a partition that two directories hold, and skips recovery after a clean stop.
                for other in node.directories if staged.is_dir() else (path,):
                    _set_aside(other / staged.name, note.tag)
                if staged.is_dir() and staged.name != PARTITION_FOLDER:
                    _set_aside(path / _CLEAN_SHUTDOWN, note.tag)
                staged.rename(path / staged.name)
            (path / _STAGE).rmdir()
        for path in node.directories:
            sync(path)
        (home / WAIT_FILE).unlink(missing_ok=True)
        (home / _NEW_META).replace(home / META_PROPERTIES)
        sync(home)


def take_back(node: NodeConfig, note: Unfinished) -> None:
    """Undoes steps 1 and 2."""
    meta = node.metadata_dir / META_PROPERTIES
    with writing_to(node.metadata_dir):
        for path in (path for path in node.directories if (path / _STAGE).exists()):
            shutil.rmtree(path / _STAGE)
        if (saved := _aside(meta, note.tag)).exists():
            saved.replace(meta)
        else:
            meta.unlink()
        sync(node.metadata_dir)


def _directory_ids(node: NodeConfig, opened: OpenedPlan) -> dict[Path, str]:
    """The plan's, or else those that the directories have."""
    ids = {path: found.directory_id if (found := read_identity(path)) else None for path in node.directories}
    for voter in opened.controllers.plan.voters:
        if voter.id == node.id and voter.directory_id:
            ids[node.metadata_dir] = voter.directory_id
    for planned in opened.cluster.plan.nodes if opened.cluster else ():
        if planned.id == node.id:
            if len(planned.directories) != len(node.directories):
                raise Refused(
                    f"the plan gives node {node.id} {len(planned.directories)} directories, and it has "
                    f"{len(node.directories)}; configure as many, or run `logkeel recover --new-plan`"
                )
            ids = {path: each.id for path, each in zip(node.directories, planned.directories, strict=True)}
    return {path: known or new_directory_id() for path, known in ids.items()}


def _require_inside(renames: tuple[Rename, ...], node: NodeConfig) -> None:
    for each in renames:
        source, target = Path(each.path), Path(each.to)
        inside = source.parent == target.parent and source.parent in node.log_dirs
        if (
            not inside
            or ".." in (source.name, target.name)
            or any(Path(p).parent != source for p in each.stale_indexes)
        ):
            raise Refused(f"the plan would rename {source}, which is no partition of this node")


def _begin(node: NodeConfig, note: Unfinished) -> None:
    meta = node.metadata_dir / META_PROPERTIES
    if meta.exists():
        replace_file(_aside(meta, note.tag), meta.read_bytes())
    replace_file(meta, note.encode(node.id))
    for path in node.directories:
        (path / _STAGE).mkdir()


def _complete_stages(node: NodeConfig, identities: Mapping[Path, NodeIdentity], order: Order) -> None:
    (node.metadata_dir / _STAGE / _RENAMES).write_bytes(_RENAMES_JSON.dump_json(order.renames))
    for path, identity in identities.items():
        stage = path / _STAGE
        if path == node.metadata_dir:
            (stage / _NEW_META).write_bytes(meta_properties(identity))
        elif read_identity(path) != identity:
            (stage / META_PROPERTIES).write_bytes(meta_properties(identity))
        # Beside partitions that survive, the broker's own checkpoints stay.
        for checkpoint in stage.glob("*-checkpoint") if order.logs else ():
            if (path / checkpoint.name).exists():
                checkpoint.unlink()
        give_to_owner_of(path, stage)
        for each in (*stage.rglob("*"), stage, path):
            sync(each)


def _rename(rename: Rename, tag: str) -> None:
    source, target = Path(rename.path), Path(rename.to)
    if source.exists() and not target.exists():
        for index in rename.stale_indexes:
            _set_aside(Path(index), tag)
        source.rename(target)


def _set_aside(path: Path, tag: str) -> None:
    if path.exists():
        path.rename(_aside(path, tag))


def _aside(path: Path, tag: str) -> Path:
    """Among a log directory's folders Kafka bears only partitions, and it never serves a stray one."""
    if not path.is_dir():
        return path.with_name(f"{path.name}.{tag}.replaced")
    topic, _, number = path.name.rpartition("-")
    return path.with_name(f"{topic[:200]}-{number}.displaced{tag}-stray")
