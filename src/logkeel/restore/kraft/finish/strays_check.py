"""Whether a broker's log directories hold records that it does not serve. Brokers do not report those."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from logkeel.base.checks import Check, failed, passed, skipped, warned
from logkeel.base.listing import listed
from logkeel.formats.kafka.kraft_files import META_PROPERTIES, PARTITION_FOLDER
from logkeel.metadata.state.cluster import ClusterState
from logkeel.restore.kraft.codes import Warn
from logkeel.restore.kraft.evidence.disks import PARTITION_DIRECTORY, read_identity, read_replicas, reading
from logkeel.restore.kraft.evidence.model import Replica
from logkeel.restore.kraft.plan import Plan, Rename
from logkeel.restore.kraft.strays import put_back

STRAYS = "strays"


def rename_command(rename: Rename) -> str:
    """Without -T, a directory that has appeared since would swallow the other."""
    move = shlex.join(["mv", "-T", rename.path, rename.to])
    return f"{shlex.join(['rm', '-f', *rename.stale_indexes])} && {move}" if rename.stale_indexes else move


def unseen_strays(plan: Plan, fix: str) -> list[Check]:
    unseen = (each.facts["brokers"] for each in plan.warnings if each.code == Warn.TAIL_UNSEEN)
    detail = "the plan never saw broker {}, which may have set a newer topic's records aside"
    return [warned(STRAYS, detail.format(listed(nodes)), fix) for nodes in unseen if isinstance(nodes, tuple)]


def judge_strays(plan: Plan, state: ClusterState | None, folders: Sequence[Path]) -> Check:
    if not folders:
        unseen = unseen_strays(plan, "On its host, run --check with --salvage DIR for each log directory.")
        why = "brokers do not report them: pass --salvage DIR on each broker's host"
        return unseen[0] if unseen else skipped(STRAYS, why)
    foreseen = {(stray.topic, stray.partition) for stray in plan.strays}
    new, unlike, replicas = [], [], list[Replica]()
    for folder in (each.parent if each.name == PARTITION_FOLDER else each for each in folders):
        with reading(folder):
            names = sorted(path.name for path in folder.iterdir())
            if (node := read_identity(folder)) is None:
                unlike.append(str(folder))
            elif any(name.endswith("-stray") for name in names):
                replicas += read_replicas(folder.absolute(), node.node_id)
        for named in filter(None, map(PARTITION_DIRECTORY.fullmatch, names)):
            known = named[0] in plan.old_strays or (named["topic"], int(named["partition"])) in foreseen
            if named["fate"] in ("stray", "delete") and not known and ".displaced" not in named[0]:
                new.append(str(folder / named[0]))
    if state and (renames := put_back(state, replicas)[0]):
        brokers = listed(sorted({each.broker for each in renames}))
        fix = "\n".join(
            [f"Stop broker {brokers}, run these, start it, and then --finish:", *map(rename_command, renames)]
        )
        return failed(STRAYS, f"records of the restored topics are set aside on broker {brokers}", fix)
    if unlike and not new:
        return warned(
            STRAYS, f"{listed(unlike)} holds no {META_PROPERTIES}", "Give each of the broker's log.dirs."
        )
    if not new:
        return passed(STRAYS, f"none in {listed([str(folder) for folder in folders])} but the plan's")
    fix = "Copy any -delete directory away NOW: it is erased within a minute. A new plan can --adopt them."
    return failed(STRAYS, f"the plan did not foresee {listed(new, 8)}", fix)
