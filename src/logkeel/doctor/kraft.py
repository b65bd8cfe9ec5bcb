"""Whether the KRaft log can be read, by the same code that a daemon reads it with."""

import asyncio
import os
from pathlib import Path

from logkeel.archive.objects.header import shown_id
from logkeel.base.checks import Check, failed, passed
from logkeel.doctor.cluster import acl_advice
from logkeel.errors import SourceCorrupt, SourceDenied, SourceError, UnsupportedVersion
from logkeel.formats.kafka.kraft_files import NodeIdentity, segment_name, snapshot_name
from logkeel.kafka.controllers.metadata_log import REMOTE_CAPTURE
from logkeel.kafka.controllers.quorum import QuorumClient
from logkeel.kafka.errors import AclDenied
from logkeel.sources.kraft.directory import KraftDirectory
from logkeel.sources.kraft.files import KraftFileSource
from logkeel.sources.kraft.remote import KraftRemoteSource

_DISK_FIX = "Check this node's disk. A daemon on another controller can store what is damaged here."


async def directory_check(path: Path) -> tuple[Check, NodeIdentity | None]:
    try:
        node, detail = await asyncio.to_thread(_inspect_directory, path)
    except SourceError as error:
        if isinstance(error, SourceDenied):
            fix = "Run logkeel as Kafka's user or in its group. It needs read access only."
        elif isinstance(error, SourceCorrupt):
            fix = _DISK_FIX
        else:
            fix = "Set kraft.metadata_log_dir to the directory that holds meta.properties on a KRaft node."
        return failed("kraft.directory", str(error), fix), None
    return passed("kraft.directory", detail), node


async def match_check(path: Path, node: NodeIdentity, cluster_id: str | None, quorum: QuorumClient) -> Check:
    name = "kraft.match"
    fix = "Point kraft.metadata_log_dir and the kafka.* addresses at the same cluster."
    if cluster_id is not None and cluster_id != node.cluster_id:
        own, other = shown_id(node.cluster_id), shown_id(cluster_id)
        detail = f"the files belong to cluster {own}, and the addresses lead to {other}"
        return failed(name, detail, fix)
    try:
        session = await KraftFileSource(path, quorum).connect()
        try:
            extent = await session.extent()
        finally:
            await session.close()
    except (SourceError, UnsupportedVersion) as error:
        advice = _DISK_FIX if isinstance(error, SourceCorrupt) else f"{fix} This node must be running."
        return failed(name, str(error), advice)
    unchecked = (
        "; the controllers withhold their cluster's id, so it was not compared" if cluster_id is None else ""
    )
    return passed(
        name,
        f"the quorum knows node {node.node_id}, whose files are committed to {extent.tip.end} of "
        f"{extent.leader_end}{unchecked}",
    )


async def remote_checks(source: KraftRemoteSource, principal: str) -> tuple[list[Check], str | None]:
    """The findings, and the cluster's id."""
    try:
        session = await source.connect()
        try:
            extent, snapshots = await session.extent(), await session.snapshots()
        finally:
            await session.close()
    except AclDenied:
        detail = f"{principal} may not fetch the metadata log"
        return [failed("acl.metadata_log", detail, acl_advice(REMOTE_CAPTURE, principal))], None
    except (SourceError, UnsupportedVersion) as error:
        fix = (
            "kraft.remote needs every controller in kafka.bootstrap_controllers, and, where they enforce "
            "ACLs, kraft.cluster_id or kafka.bootstrap_servers of the same cluster."
        )
        return [failed("kraft.remote", str(error), fix)], None
    cluster_id = session.identity.cluster_id
    newest = f"a snapshot at {snapshots[-1].ends[0]}" if snapshots else "no snapshot yet"
    return [
        passed("acl.metadata_log", f"{principal} may fetch the metadata log"),
        passed(
            "kraft.remote",
            f"cluster {shown_id(cluster_id)} serves offsets {extent.start} to {extent.tip.end}, and {newest}",
        ),
    ], cluster_id


def _inspect_directory(path: Path) -> tuple[NodeIdentity, str]:
    directory = KraftDirectory(path)
    end, node = directory.tail().end, directory.node
    layout, folder = directory.segments.layout(), directory.segments.folder
    names = [*map(segment_name, layout.segments), *(snapshot_name(*each) for each in layout.snapshots)]
    for file in (folder / name for name in names):
        if not os.access(file, os.R_OK) and file.exists():
            raise SourceDenied(f"{file} is not readable by uid {os.geteuid()}")
    return node, (
        f"{directory.path} belongs to node {node.node_id} of cluster {shown_id(node.cluster_id)}; its "
        f"files are readable, and its log ends at {end}"
    )
