"""The wait of a node that cannot simply start: it reports, watches the quorum, and takes its plan."""

import asyncio
import fcntl
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import NoReturn

from logkeel.archive.backup import Backup
from logkeel.base.staged_files import make_directory, own_like_parent, writing_to
from logkeel.base.tasks import first_of
from logkeel.errors import LogkeelError, SourceError, UnsupportedVersion
from logkeel.formats.log_kinds import KRAFT_LOG
from logkeel.kafka.access import KafkaAccess
from logkeel.kafka.controllers.quorum import QuorumClient, QuorumState
from logkeel.recovery import publication
from logkeel.recovery.codes import Start, Wait
from logkeel.recovery.node import writer
from logkeel.recovery.node.config import NodeProperties
from logkeel.recovery.node.directories import has_partitions, is_intact, read_unfinished
from logkeel.recovery.node.gate import Findings, decide
from logkeel.recovery.node.survey import survey, with_log
from logkeel.recovery.publication import Orders
from logkeel.recovery.reports import Report, keep_beating, store_report
from logkeel.recovery.unattended import elect, recover_unattended
from logkeel.replay.points import end_of
from logkeel.restore.entries import Entry, entry
from logkeel.restore.kraft.evidence.formatted import (
    displaced_timeline,
    formatted_timelines,
    standing_timelines,
)
from logkeel.restore.kraft.evidence.liveness import probe
from logkeel.restore.kraft.far_position import continues_from
from logkeel.restore.kraft.lost_disk import Acknowledged, acknowledged_by
from logkeel.restore.kraft.plan_records import read_plan_records
from logkeel.restore.kraft.target import WAIT_FILE

_LOCK_FILE = ".lock"
"""Kafka's own."""
_ORDERS_SECONDS = 0.5
_JUDGE_SECONDS = 1.0
_RETRY_SECONDS = 5.0
_STORE_SECONDS = 10.0


class Prestart:
    def __init__(
        self, properties: NodeProperties, waiting: Callable[[Entry], None], *, replace: bool, auto: bool
    ) -> None:
        """`waiting` is told the reason, again and again."""
        self._properties, self._waiting, self._auto = properties, waiting, auto
        self.node = properties.config()
        self._replacing, self._allow_delete = replace, False
        self._acknowledged: Acknowledged | None = None
        self._displaced: dict[tuple[int, int], int | None] = {}
        self._backed_up: dict[int, bool] = {}
        self._orders: dict[str, Orders] = {}
        self._must_wait = asyncio.Event()
        self._stored: Report | None = None
        self._report_error: str | None = None
        self._orders_error: str | None = None

    async def lock(self, stack: ExitStack) -> Entry | None:
        """Keeps Kafka and other pre-start steps out, and makes good a killed run. Returns why to start."""
        while True:
            with ExitStack() as attempt:
                if not (busy := attempt.enter_context(self._locked())):
                    stack.push(attempt.pop_all())
                    break
            if not self._replacing and is_intact(self._properties):
                return entry(Start.INTACT)
            self._waiting(entry(Wait.DIRECTORY_IN_USE, path=busy))
            await asyncio.sleep(_JUDGE_SECONDS)
        if note := read_unfinished(self.node.metadata_dir):
            if note.moving:
                writer.move_in(self.node, note)
                return entry(Start.PLAN)
            writer.take_back(self.node, note)
            self._replacing = True  # if it had a log, it was giving that up
        intact = is_intact(self._properties)
        self._replacing &= intact
        return entry(Start.INTACT) if intact and not self._replacing else None

    async def wait(self, backup: Backup, access: KafkaAccess, *, allow_delete: bool) -> Entry:
        """After `lock`. Returns why Kafka may start."""
        self._allow_delete = allow_delete
        report = await asyncio.to_thread(survey, self.node, auto=self._auto)
        while True:
            found: Entry | tuple[str, Orders] = await first_of(
                self._judge(backup, access),
                self._await_orders(backup, report),
                self._report(backup, report),
                *([self._recover(backup, access)] if self._auto and self.node.is_controller else []),
            )
            if isinstance(found, Entry):
                (self.node.metadata_dir / WAIT_FILE).unlink(missing_ok=True)
                return found
            try:
                if await first_of(self._follow(backup, access, *found), self._report(backup, report)):
                    return entry(Start.PLAN)
            except LogkeelError as error:
                if (note := read_unfinished(self.node.metadata_dir)) and note.moving:
                    raise
                if note:
                    writer.take_back(self.node, note)
                self._waiting(entry(Wait.PLAN_FAILS, error=str(error)))
                await first_of(asyncio.sleep(_RETRY_SECONDS), self._report(backup, report))

    @contextmanager
    def _locked(self) -> Iterator[str | None]:
        """Yields a directory that another process holds, if there is one."""
        with ExitStack() as stack:
            for path in self.node.directories:
                with writing_to(path):
                    make_directory(path)
                    descriptor = os.open(path / _LOCK_FILE, os.O_RDWR | os.O_CREAT, 0o644)
                    stack.callback(os.close, descriptor)
                    own_like_parent(path / _LOCK_FILE)
                try:
                    fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except OSError:
                    yield str(path)
                    return
            yield None

    async def _judge(self, backup: Backup, access: KafkaAccess) -> Entry:
        async with QuorumClient(access) as client:
            while True:
                # Someone may have restored or filled the directory by hand.
                if not self._replacing and is_intact(self._properties):
                    return entry(Start.INTACT)
                verdict = decide(await self._find(backup, access, client))
                if isinstance(verdict.code, Start):
                    return verdict
                self._must_wait.set()
                if (
                    error := self._report_error or self._orders_error
                ) and verdict.code != Wait.MAJORITY_BEHIND:
                    verdict = entry(Wait.STORE_FAILS, error=error)
                self._waiting(verdict)
                await asyncio.sleep(_JUDGE_SECONDS)

    async def _find(self, backup: Backup, access: KafkaAccess, client: QuorumClient) -> Findings:
        node = self.node
        found = Findings(
            node=node.id, is_controller=node.is_controller, store=backup.store.url, replacing=self._replacing
        )
        try:
            quorum = None if self._replacing else await client.describe()
        except (SourceError, UnsupportedVersion) as error:
            quorum, found = None, replace(found, quorum_error=str(error))
        if quorum:
            self._acknowledged = acknowledged_by(quorum, node.id, self._acknowledged)
            found = replace(found, quorum=quorum, acknowledged=self._acknowledged)
        # The store is asked second: it then shows every plan that this quorum can have come from.
        try:
            async with asyncio.timeout(_STORE_SECONDS):
                records = await read_plan_records(backup.store)
            if quorum:
                key = quorum.leader_epoch, len(records)
                if key not in self._displaced:
                    self._displaced[key] = await displaced_timeline(backup, access, quorum)
                expected = await self._is_expected(backup, quorum)
                return replace(found, formatted_since=self._displaced[key], expected=expected)
            if not self._backed_up.get(len(records)):
                standing = await standing_timelines(backup)
                self._backed_up[len(records)] = bool(standing.readable or standing.unreadable)
            if self._backed_up[len(records)] or self._replacing:
                return replace(found, backed_up=True)
            given_up = any(each.gives_up is not None for each in records)
            return replace(found, survivors=not given_up and await self._has_run(backup, access))
        except TimeoutError:
            return replace(found, store_error=f"{backup.store.url} does not answer")
        except LogkeelError as error:
            return replace(found, store_error=str(error))

    async def _has_run(self, backup: Backup, access: KafkaAccess) -> bool:
        """Signs of a cluster, in a store without its controllers' log."""
        if any(map(has_partitions, self.node.log_dirs)):
            return True
        for log in (log for log in await backup.logs() if log != KRAFT_LOG):
            if (await backup.timelines(log)).readable:
                return True
        with suppress(LogkeelError):
            return bool((await probe(replace(access, controllers=None), give_up_after=None)).running_brokers)
        return False

    async def _is_expected(self, backup: Backup, quorum: QuorumState) -> bool:
        if not (name := (await publication.list_orders(backup.store)).open):
            return False
        orders = await self._read_orders(backup, name)
        if self.node.id not in orders.expects or not continues_from(quorum, orders.far):
            return False
        return self.node.id not in (await publication.read_receipts(backup.store, orders)).values()

    async def _read_orders(self, backup: Backup, name: str) -> Orders:
        if name not in self._orders:
            self._orders = {name: await publication.read_orders(backup, name)}
        return self._orders[name]

    async def _report(self, backup: Backup, report: Report) -> NoReturn:
        """A node that goes straight through writes nothing to the store."""
        await self._must_wait.wait()
        while True:
            try:
                if self._stored is not report:
                    whole = await asyncio.to_thread(with_log, report, await _backup_end(backup, report))
                    await store_report(backup, replace(whole, host=socket.gethostname()))
                    self._stored = report
                self._report_error = None
                await keep_beating(backup, report, allow_delete=self._allow_delete)
            except LogkeelError as error:
                self._report_error = str(error)
                await asyncio.sleep(_RETRY_SECONDS)

    async def _recover(self, backup: Backup, access: KafkaAccess) -> NoReturn:
        await self._must_wait.wait()
        await recover_unattended(backup, access, self.node.id)

    async def _await_orders(self, backup: Backup, report: Report) -> tuple[str, Orders]:
        while True:
            try:
                seen = await publication.list_orders(backup.store)
                if seen.open and seen.in_force:
                    orders = await self._read_orders(backup, seen.open)
                    if orders.answers(report):
                        self._must_wait.set()
                        return seen.open, orders
            except LogkeelError as error:
                self._orders_error = str(error)
            else:
                self._orders_error = None
            await asyncio.sleep(_ORDERS_SECONDS)

    async def _follow(self, backup: Backup, access: KafkaAccess, name: str, orders: Orders) -> bool:
        """False if the plan was overtaken first."""
        opened, last = await publication.read_published_plan(backup, orders), None
        if orders.elector == self.node.id:
            self._waiting(entry(Wait.ELECTING))
            if not (last := await elect(backup, access, opened, name, orders)):
                await asyncio.sleep(_RETRY_SECONDS)
                return False
        note = await writer.stage_node(backup, self.node, opened, orders)
        await publication.write_receipt(backup.store, orders, self.node.id)
        writer.move_in(self.node, note)
        if last:
            with suppress(LogkeelError):
                await publication.mark_done(backup.store, last)
        return True


async def _backup_end(backup: Backup, report: Report) -> int:
    """Of the timeline that is likely to be restored."""
    if not report.has_log:
        return 0
    accidents = {each.timeline for each in await formatted_timelines(backup)}
    own = [each for each in (await standing_timelines(backup)).readable if each.info.number not in accidents]
    return end_of(await own[-1].scan())[0] if own else 0
