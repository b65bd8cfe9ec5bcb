"""Writing one controller's directory. Nothing that is there is changed or removed."""

import os
from pathlib import Path

from logkeel.base.staged_files import require_no_stage, staged_directory
from logkeel.errors import Refused
from logkeel.formats.kafka.kraft_files import (
    BOOTSTRAP_CHECKPOINT,
    META_PROPERTIES,
    PARTITION_FOLDER,
    NodeIdentity,
    snapshot_name,
)
from logkeel.formats.kafka.properties import format_properties
from logkeel.restore.kraft.evidence.disks import PARTITION_DIRECTORY, read_identity, reading
from logkeel.restore.kraft.plan import Plan
from logkeel.restore.kraft.plan_file import Restore
from logkeel.restore.kraft.voters import new_directory_id

SNAPSHOT_MODE = 0o640
WAIT_FILE = "logkeel-waits"
"""Lies in the directory while its pre-start step waits."""

_FORMATTED = snapshot_name(0, 0)
"""Formatting leaves this in an otherwise empty folder. Kafka starts from the newest snapshot."""


def inspect_target(target: Path, node_id: int) -> NodeIdentity | None:
    """Refuses a directory that cannot take a restore. Returns the identity that it already has."""
    with reading(target):
        if os.path.lexists(target) and not target.is_dir():
            raise Refused(f"{target} exists and is not a directory")
        if target.name == PARTITION_FOLDER:
            raise Refused(f"--to names the directory that holds {PARTITION_FOLDER}: {target.parent}")
        require_no_stage(target)
        folder = target / PARTITION_FOLDER
        require_no_stage(folder)
        if folder.exists() and any(entry.name != _FORMATTED for entry in folder.iterdir()):
            raise Refused(
                f"{target} holds a metadata log, and nothing is overwritten. Stop the node and move {folder} "
                f"out of {target}, with a copy of {META_PROPERTIES} beside it: --salvage can then read it"
            )
        here = read_identity(target)
        names = sorted(entry.name for entry in target.iterdir()) if target.exists() else []
    if here is None and (foreign := [name for name in names if not _is_kafkas(name)]):
        raise Refused(
            f"{target} holds {foreign[0]} and no {META_PROPERTIES}; name a log directory or a new one"
        )
    if here and here.node_id != node_id:
        raise Refused(f"{target} belongs to node {here.node_id}, not to node {node_id}")
    return here


def require_fit(plan: Plan, node_id: int, target: Path, here: NodeIdentity | None) -> None:
    wanted = plan.voter(node_id).directory_id
    if here and here.cluster_id != plan.source.cluster_id:
        raise Refused(
            f"{target} belongs to cluster {here.cluster_id}, and the plan to {plan.source.cluster_id}"
        )
    if here and wanted and here.directory_id != wanted:
        raise Refused(
            f"{target / META_PROPERTIES} has the directory id {here.directory_id}, and the plan gives voter "
            f"{node_id} the id {wanted}. If the directory holds no partitions, move that file away. "
            f"Otherwise make a new plan for all voters, with --voter {node_id}@HOST:PORT:{here.directory_id}"
        )


def write_controller(target: Path, restore: Restore, node_id: int, *, directory_id: str | None = None) -> str:
    """Returns the directory's id. `directory_id` is for a static quorum, whose plan leaves it open."""
    plan = restore.plan
    here = inspect_target(target, node_id)
    require_fit(plan, node_id, target, here)
    identity = here or NodeIdentity(
        cluster_id=plan.source.cluster_id,
        node_id=node_id,
        directory_id=plan.voter(node_id).directory_id or directory_id or new_directory_id(),
    )
    folder = target / PARTITION_FOLDER
    files = {folder / plan.snapshot_name: restore.snapshot}
    if here is None:
        files[target / META_PROPERTIES] = meta_properties(identity)
    # Formatting leaves the folder there, and then each file is moved in alone.
    for into, paths in [(p.parent, [p]) for p in files] if folder.exists() else [(target, list(files))]:
        # Kafka does not start without meta.properties, so that comes last.
        with staged_directory(into, beside_others=True, last=META_PROPERTIES) as stage:
            for path in paths:
                staged = stage / path.relative_to(into)
                staged.parent.mkdir(exist_ok=True)
                staged.touch(SNAPSHOT_MODE if path.parent == folder else 0o644)
                staged.write_bytes(files[path])
            give_to_owner_of(target, stage)
    return identity.directory_id or ""


def meta_properties(node: NodeIdentity) -> bytes:
    """For any node's log directory. An empty broker needs nothing else."""
    values = {
        "version": "1",
        "cluster.id": node.cluster_id,
        "node.id": str(node.node_id),
        "directory.id": node.directory_id,
    }
    return format_properties({key: value for key, value in values.items() if value is not None})


def _is_kafkas(name: str) -> bool:
    known = ("lost+found", BOOTSTRAP_CHECKPOINT, WAIT_FILE)
    return (
        name in known
        or name.startswith(".")
        or name.endswith("-checkpoint")
        or bool(PARTITION_DIRECTORY.fullmatch(name))
    )


def give_to_owner_of(target: Path, stage: Path) -> None:
    """A restore is often run by root, and Kafka seldom is."""
    owner = target.stat()
    if os.geteuid() == 0 and owner.st_uid != 0:
        for path in stage.rglob("*"):
            os.chown(path, owner.st_uid, owner.st_gid)
