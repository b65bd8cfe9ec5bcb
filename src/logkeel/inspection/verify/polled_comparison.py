"""Asking the brokers whether they have changes that the `metadata` log lacks. Nothing is written."""

from logkeel.archive.backup import Backup
from logkeel.archive.rules.prune_plan import is_removed
from logkeel.base.listing import listed
from logkeel.errors import BackupDamaged, SourceError
from logkeel.formats.log_kinds import METADATA_LOG
from logkeel.inspection.verify.source_comparison import Shortfall
from logkeel.kafka.brokers.cluster import Cluster
from logkeel.live.merge import merged
from logkeel.live.reader import Reader
from logkeel.metadata.describe.changes import Change
from logkeel.metadata.describe.diff import diff
from logkeel.replay.kraft_state import replay_timeline
from logkeel.replay.points import end_of


class PolledLook:
    """A later look counts only what every look before it missed too: a cluster never stops changing."""

    def __init__(self, backup: Backup, cluster: Cluster) -> None:
        self._backup = backup
        self._cluster = cluster
        self._reader = Reader(cluster)
        self._lacking: set[str] | None = None

    async def __call__(self, _: object) -> Shortfall | None:
        if not (timelines := (await self._backup.timelines(METADATA_LOG)).readable):
            return Shortfall(message="the cluster has it, and the store has no backup of it", lasting=True)
        cluster_id = (await self._cluster.metadata(())).cluster_id
        if not (own := [each for each in timelines if each.info.identity.cluster_id == cluster_id]):
            raise SourceError(f"the address leads to cluster {cluster_id}, and the backup is of another")
        if is_removed(catalog := await own[-1].scan()):
            return None
        try:
            replayed = await replay_timeline(own[-1], catalog, end_of(catalog)[0], collect_faults=True)
        except BackupDamaged as error:
            return Shortfall(message=f"its end cannot be replayed: {error}", lasting=True)
        known = replayed.replay.state
        changes = filter(_is_definition, diff(known, merged(known, await self._reader.read(known))))
        texts = [each.text for each in changes if self._lacking is None or each.text in self._lacking]
        self._lacking = set(texts)
        return Shortfall(message=f"the backup lacks this: {listed(texts, 3)}") if texts else None


def _is_definition(change: Change) -> bool:
    """Leaders and live brokers come and go by themselves, and nothing restores them from this log."""
    if change.kind == "partition" and change.before and change.after:
        return bool(change.before["replicas"] != change.after["replicas"])
    return change.kind != "broker"
