"""Whose files these are, and whether the admin API speaks for them."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from logkeel.errors import SourceCorrupt, SourceError, SourceUnavailable
from logkeel.formats.redpanda.files import CONTROLLER_FOLDER
from logkeel.formats.redpanda.kvstore import KvStore, NodeIdentity
from logkeel.sources.redpanda.admin import AnsweringNode
from logkeel.sources.redpanda.committed import bootstrap_uuid, predates_uuids
from logkeel.sources.redpanda.node_files import read_kvstore
from logkeel.sources.redpanda.segments import NewerFormat, list_folder
from logkeel.sources.redpanda.snapshots import snapshot_uuid


@dataclass(frozen=True, slots=True, kw_only=True)
class FilesIdentity:
    cluster_uuid: str
    """As the admin API gives it. Empty before Redpanda 22.3."""
    node: NodeIdentity | None
    """None without a readable kvstore."""
    applied_end: int


def find_owner(data_directory: Path) -> FilesIdentity:
    """This blocks. Three places name the cluster, and damage to one is left for its reader to report."""
    folder = data_directory / CONTROLLER_FOLDER
    listing = list_folder(folder)
    store, damage, in_log = KvStore(entries={}, next_offset=0, timestamp=0), None, None
    with suppress(SourceCorrupt, NewerFormat):
        store, _ = read_kvstore(data_directory)
    try:
        in_log = snapshot_uuid(folder)
    except SourceCorrupt as error:
        damage = error
    in_log = in_log or bootstrap_uuid(listing)
    if in_log and store.cluster_uuid not in (None, in_log):
        raise SourceError(
            f"{data_directory} mixes two clusters: its controller log is of {in_log}, and its kvstore of "
            f"{store.cluster_uuid}"
        )
    if cluster_uuid := in_log or store.cluster_uuid:
        return FilesIdentity(cluster_uuid=cluster_uuid, node=store.node, applied_end=store.applied_end)
    old_node = store.node is not None and store.node.node_uuid is None
    if damage is None and (old_node or predates_uuids(listing)):
        return FilesIdentity(cluster_uuid="", node=store.node, applied_end=store.applied_end)
    raise damage or SourceUnavailable(
        f"nothing readable in {folder} or the kvstore names a cluster; has this node joined one?"
    )


def require_same_node(owner: FilesIdentity, responder: AnsweringNode, url: str) -> None:
    """Another node's commit index would release batches that this one has yet to truncate."""
    if not owner.cluster_uuid:
        raise SourceUnavailable(
            f"the files name no cluster, as before Redpanda 22.3, but {url} is in cluster "
            f"{responder.cluster_uuid}; point redpanda.admin_url and redpanda.data_directory at one node"
        )
    if responder.cluster_uuid != owner.cluster_uuid:
        raise SourceError(
            f"the files belong to cluster {owner.cluster_uuid}, but {url} is in cluster "
            f"{responder.cluster_uuid}; point redpanda.admin_url and redpanda.data_directory at one node"
        )
    node = owner.node
    if node and not (
        responder.node_uuid in (None, node.node_uuid) and responder.node_id in (None, node.node_id)
    ):
        raise SourceError(
            f"the files belong to node {node.node_id} ({node.node_uuid or 'no UUID'}), but {url} "
            f"is node {responder.node_id} ({responder.node_uuid or 'UUID unknown'}); redpanda.admin_url "
            "must lead to this very node, and never to a service or load balancer"
        )
