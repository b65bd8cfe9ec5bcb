"""What `doctor` checks of a Redpanda node: its files, its admin API, and that the two are one node's."""

import asyncio
from collections.abc import AsyncIterator
from urllib.parse import urlsplit

from logkeel.archive.objects.ranges import Span
from logkeel.base.checks import Check, failed, passed, skipped, warned
from logkeel.config.redpanda import USUAL_CONFIG_FILE, RedpandaSettings
from logkeel.errors import LogkeelError
from logkeel.formats.redpanda.files import CONTROLLER_FOLDER
from logkeel.sources.redpanda.admin import AdminClient, AnsweringNode
from logkeel.sources.redpanda.identity import FilesIdentity, find_owner, require_same_node
from logkeel.sources.redpanda.node_files import NodePaths, read_configs, read_kvstore
from logkeel.sources.redpanda.snapshots import snapshot_uuid
from logkeel.sources.redpanda.source import RedpandaSource

_READ_BYTES = 16 * 2**20


async def redpanda_checks(redpanda: RedpandaSettings) -> AsyncIterator[Check]:
    paths, owner = redpanda.paths(running=True), None
    try:
        owner = await asyncio.to_thread(find_owner, paths.data_directory)
    except LogkeelError as error:
        yield _failure("redpanda.directory", error)
    else:
        whose = f"cluster {owner.cluster_uuid}" if owner.cluster_uuid else "a release before 22.3"
        yield passed("redpanda.directory", f"{paths.data_directory} is of {whose}")
        for check in (_check_snapshot, _check_kvstore, _check_configs):
            yield await asyncio.to_thread(check, paths)

    if redpanda.username and not redpanda.secure and not _is_local(redpanda.admin_url):
        yield warned(
            "redpanda.admin_api",
            "the password crosses the network in the clear",
            "Use https in redpanda.admin_url, or an address on the loopback interface.",
        )
    admin = AdminClient(redpanda.access)
    try:
        async for found in _check_node(admin, paths, owner):
            yield found
    finally:
        await admin.close()


async def _check_node(
    admin: AdminClient, paths: NodePaths, owner: FilesIdentity | None
) -> AsyncIterator[Check]:
    try:
        committed, responder = await admin.committed_end(), await admin.responder()
    except LogkeelError as error:
        yield _failure("redpanda.admin_api", error)
        yield skipped("redpanda.log", "only the admin API can say what is committed")
        return
    yield passed("redpanda.admin_api", f"{admin.url} has committed the offsets below {committed}")
    yield await _check_leader(admin, committed)
    if owner is None:
        yield skipped("redpanda.log", "the directory cannot be read")
        return
    try:
        require_same_node(owner, responder, admin.url)
    except LogkeelError as error:
        yield _failure("redpanda.same_node", error)
        yield skipped("redpanda.log", "the admin API does not speak for these files")
        return
    yield _same_node(owner, responder)
    yield await _check_log(admin, paths)


def _check_snapshot(paths: NodePaths) -> Check:
    try:
        found = snapshot_uuid(paths.data_directory / CONTROLLER_FOLDER)
    except LogkeelError as error:
        return _failure("redpanda.snapshot", error)
    return passed("redpanda.snapshot", "it passes its CRCs" if found else "the controller has none yet")


def _check_kvstore(paths: NodePaths) -> Check:
    try:
        node = read_kvstore(paths.data_directory)[0].node
    except LogkeelError as error:
        return _failure("redpanda.kvstore", error)
    if node is None:
        return warned(
            "redpanda.kvstore",
            "no kvstore names this node, and `restore redpanda` needs one",
            "Give logkeel the whole data directory, and not only redpanda/controller.",
        )
    return passed("redpanda.kvstore", f"it is that of node {node.node_id} ({node.node_uuid or 'no UUID'})")


def _check_configs(paths: NodePaths) -> Check:
    try:
        names = read_configs(paths)
    except LogkeelError as error:
        return _failure("redpanda.config", error)
    if paths.config_file is None:
        return warned(
            "redpanda.config",
            f"{USUAL_CONFIG_FILE} is not readable, so the node's addresses are not backed up with it",
            "Name the node's redpanda.yaml in redpanda.config_file, or keep it elsewhere.",
        )
    return passed("redpanda.config", f"the backup keeps {' and '.join(names)}")


async def _check_leader(admin: AdminClient, committed: int) -> Check:
    try:
        leader = await admin.leader()
    except LogkeelError as error:
        return _failure("redpanda.leader", error)
    if leader is None:
        return failed(
            "redpanda.leader", "this node reaches no controller leader", "See `rpk cluster health` for why."
        )
    if leader.term is None:
        return passed("redpanda.leader", "this node is in touch with one")
    behind = max(0, leader.committed_end - committed)
    return passed("redpanda.leader", f"it is in term {leader.term}, and {behind} offsets ahead of this node")


def _same_node(owner: FilesIdentity, responder: AnsweringNode) -> Check:
    if owner.node is None or (responder.node_uuid is None and responder.node_id is None):
        return warned(
            "redpanda.same_node",
            "the admin API is of the same cluster, but nothing shows that it is of the same node",
            "Make sure that redpanda.admin_url leads to this very node: another's would release batches that "
            "are not committed.",
        )
    return passed("redpanda.same_node", f"the files and the admin API are both node {owner.node.node_id}'s")


async def _check_log(admin: AdminClient, paths: NodePaths) -> Check:
    try:
        session = await RedpandaSource(paths, admin).connect()
        try:
            end = await admin.committed_end()
            start = offset = (await session.bounds()).start
            while offset < end:
                run = await session.reread(Span(partition=0, start=offset, end=end), _READ_BYTES)
                if run.end <= offset:
                    break
                offset = run.end
        finally:
            await session.close()
    except LogkeelError as error:
        return _failure("redpanda.log", error)
    return passed("redpanda.log", f"the {offset - start} committed offsets in its segments pass their CRCs")


def _failure(name: str, error: LogkeelError) -> Check:
    """An error says what is wrong, and then what to do."""
    detail, _, fix = str(error).rpartition("; ")
    return failed(name, detail, fix) if detail else failed(name, fix, "Correct that, and run doctor again.")


def _is_local(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    return host in ("localhost", "::1") or host.startswith("127.")
