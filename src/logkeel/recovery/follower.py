"""Seeing a published plan through: answering nodes that come late, and electing held partitions.

It keeps nothing that matters. Any number of processes can follow one plan, and each can be killed.
"""

import asyncio
import random
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

from logkeel.archive.backup import Backup
from logkeel.base.progress_bar import NoProgressBar
from logkeel.errors import SourceUnavailable
from logkeel.kafka.brokers.cluster import Cluster
from logkeel.kafka.brokers.partitions import Partition
from logkeel.kafka.brokers.replica_logs import ANY_EPOCH, log_ends
from logkeel.kafka.controllers.quorum import QuorumClient, QuorumState
from logkeel.recovery.codes import NodeState
from logkeel.recovery.publication import (
    OpenedPlan,
    Order,
    Orders,
    list_orders,
    propose,
    read_orders,
    read_receipts,
)
from logkeel.recovery.refill import plan_refill, without_survivor
from logkeel.recovery.reports import Report, WaitingNodes
from logkeel.restore.kraft.far_position import continues_from
from logkeel.restore.kraft.finish.elections import Blocked, Obstacle, Waivers
from logkeel.restore.kraft.finish.release import Holds, Release
from logkeel.restore.kraft.lost_disk import Acknowledged, acknowledged_by, may_vote
from logkeel.restore.kraft.planner import finished_state
from logkeel.restore.kraft.strays import put_back

ROUND_SECONDS = 0.3


@dataclass(frozen=True, slots=True, kw_only=True)
class Progress:
    nodes: Mapping[int, NodeState]
    held: int | None = None
    """None until a broker can tell."""
    blocked: Mapping[Partition, Blocked] = field(default_factory=dict)
    settled: bool = False
    """No partition is held, and all that the hold changed is put back."""

    @property
    def all_up(self) -> bool:
        """An elector starts only afterwards."""
        return set(self.nodes.values()) <= {NodeState.SERVING, NodeState.LEFT_OUT, NodeState.ELECTS}

    @property
    def stuck(self) -> bool:
        """Waiting will not help."""
        obstacles = {each.obstacle for each in self.blocked.values()}
        return self.all_up and bool(obstacles) and Obstacle.ABSENT not in obstacles


class Follower:
    def __init__(
        self,
        backup: Backup,
        cluster: Cluster,
        quorum: QuorumClient,
        waiting: WaitingNodes,
        opened: OpenedPlan,
        name: str,
        orders: Orders,
        waivers: Waivers,
    ) -> None:
        self._backup, self._cluster, self._quorum, self._waiting = backup, cluster, quorum, waiting
        self._opened, self._plan, self._given = opened, opened.controllers.plan, waivers
        self.name, self.orders = name, orders
        self._brokers = set(orders.brokers)
        self._release = Release(cluster, quorum, self.waivers)
        self._acknowledged: dict[str, Acknowledged] = {}

    @property
    def waivers(self) -> Waivers:
        return Waivers(
            brokers={*self._given.brokers, *self.orders.left_out},
            topics={*self._given.topics, *self.orders.lost_topics},
        )

    async def round(self) -> Progress | None:
        """None if this plan is past following."""
        store = self._backup.store
        seen, waiting, receipts, quorum = await asyncio.gather(
            list_orders(store), self._waiting.poll(), read_receipts(store, self.orders), self._leader()
        )
        if seen.open not in (None, self.name):
            orders = await read_orders(self._backup, seen.open)
            if orders.plan != self.orders.plan:
                return None
            self._adopt(seen.open, orders)
        self._waiting.forget(receipts)
        reports = {node: each for node, each in waiting.items() if each.id not in receipts}
        if quorum and not continues_from(quorum, self._plan.far):
            return None
        if self.orders.is_overtaken(waiting, receipts):
            return None
        holds, blocked = await self._elect() if quorum and self._brokers else (None, {})
        late = await self._answer(reports, set(receipts.values()), quorum, holds) if seen.open else None
        if late or (seen.open and not seen.in_force):
            name = seen.next_name()
            if await propose(self._backup, seen, name, late or self.orders):
                self._adopt(name, late or self.orders)
            else:
                await asyncio.sleep(random.random())  # or two followers would go on outbidding each other
        return Progress(
            nodes=self._states(reports, receipts, quorum, holds),
            held=len(holds.held) if holds else None,
            blocked=blocked,
            settled=not holds.notes if holds else bool(quorum) and not self._brokers,
        )

    def _adopt(self, name: str, orders: Orders) -> None:
        self.name, self.orders = name, orders
        self._release.waivers = self.waivers

    async def _leader(self) -> QuorumState | None:
        with suppress(SourceUnavailable):
            return await self._quorum.describe()
        return None

    async def _elect(self) -> tuple[Holds | None, dict[Partition, Blocked]]:
        with suppress(SourceUnavailable):
            holds = await self._release.look()
            await self._release.put_back(holds)
            return holds, await self._release.elect(holds, NoProgressBar())
        return None, {}

    async def _answer(
        self,
        reports: Mapping[int, Report],
        written: set[int],
        quorum: QuorumState | None,
        holds: Holds | None,
    ) -> Orders | None:
        """New orders, if any node that has none can safely have one now."""
        late = {
            node: report
            for node, report in reports.items()
            if not self.orders.answers(report) and self._may_join(report, quorum, has_run=node in written)
        }
        live = holds.live_brokers if holds else frozenset()
        # What a broker is owed depends on all the others, unless that was settled when it first reported.
        if not self._brokers <= {*live, *reports, *self.waivers.brokers} and not self.orders.rebuilds:
            owed = self.orders.by_node.keys() - written
            late = {node: each for node, each in late.items() if not each.is_broker or node in owed}
        if not late:
            return None
        by_node, fresh = dict(self.orders.by_node), dict[int, Report]()
        for node, report in late.items():
            keeps = report.epoch >= self._plan.far.epoch or (node in written and bool(report.with_records))
            if node in by_node and node not in written and not report.disks:
                by_node[node] = replace(by_node[node], report=report.id, renames=())
            else:
                by_node[node] = Order(report=report.id, keeps_log=keeps)
                fresh |= {node: report} if report.is_broker and not self.orders.rebuilds else {}
        elector = None if self.orders.elector in late else self.orders.elector
        orders = replace(self.orders, by_node=by_node, elector=elector)
        with suppress(SourceUnavailable):
            return await self._with_partitions(orders, fresh, live) if fresh else orders
        return None

    def _may_join(self, report: Report, quorum: QuorumState | None, *, has_run: bool) -> bool:
        if report.node not in self.orders.voters or report.epoch >= self._plan.far.epoch:
            return True
        if quorum is None:
            return not has_run
        self._acknowledged[report.id] = acknowledged_by(
            quorum, report.node, self._acknowledged.get(report.id)
        )
        return may_vote(quorum, report.node, self._acknowledged[report.id])

    async def _with_partitions(
        self, orders: Orders, late: Mapping[int, Report], live: Collection[int]
    ) -> Orders:
        """Brings back what these brokers have set aside, and what no broker has."""
        state = await asyncio.to_thread(finished_state, self._opened.controllers)
        empty = set(without_survivor(state, late, {*live, *self.waivers.brokers}))
        topics = (await self._cluster.metadata(None)).topics if live else {}
        for key in list(empty) if live else ():
            now = topics[key.topic].partitions if key.topic in topics else ()
            if key.number >= len(now) or now[key.number].leader is not None:
                empty.remove(key)
        for node in set(live) - late.keys():
            own = {
                key: ANY_EPOCH for key in empty if node in topics[key.topic].partitions[key.number].replicas
            }
            ends = await log_ends(await self._cluster.broker(node), own)
            if own.keys() - ends.keys():
                raise SourceUnavailable(f"broker {node} has not opened its partitions yet")
            empty -= {key for key, end in ends.items() if end}
        lost = [node for node, report in late.items() if not report.with_records]
        lost += (*self._plan.request.empty_brokers, *self.waivers.brokers)
        refill = await plan_refill(
            self._backup,
            self._plan.source.cluster_id,
            state,
            empty,
            lost,
            NoProgressBar(),
            skip_damaged=orders.skip_damaged,
        )
        by_node = dict(orders.by_node)
        for node, report in late.items():
            renames, _ = put_back(state, [each for disk in report.disks for each in disk.replicas])
            by_node[node] = refill.add_to(replace(by_node[node], renames=tuple(renames)), report, state)
        return replace(
            orders,
            by_node=by_node,
            findings=(*orders.findings, *refill.findings),
            lost_topics=tuple(sorted({*orders.lost_topics, *refill.lost_topics})),
        )

    def _states(
        self,
        reports: Mapping[int, Report],
        receipts: Collection[str],
        quorum: QuorumState | None,
        holds: Holds | None,
    ) -> dict[int, NodeState]:
        plan, orders = self._plan, self.orders
        joined = (
            {each.id for each in quorum.voters if each.log_end_offset > plan.far.offset} if quorum else ()
        )
        live = holds.live_brokers if holds else frozenset()
        restarts = {
            n for each in plan.restarts if isinstance(nodes := each.facts["brokers"], tuple) for n in nodes
        }

        def state(node: int) -> NodeState:
            order = orders.by_node.get(node)
            if node in reports and not orders.answers(reports[node]):
                return NodeState.WAITING_WITH_DATA if reports[node].disks else NodeState.WAITING_EMPTY
            if (node in joined or node not in orders.voters) and (node in live or node not in self._brokers):
                return NodeState.SERVING
            if order and order.report in receipts:
                return NodeState.STARTING
            if node in reports:
                return NodeState.ELECTS if node == orders.elector else NodeState.WRITING
            if node in self.waivers.brokers:
                return NodeState.LEFT_OUT
            if node in restarts:
                return NodeState.MUST_RESTART
            return NodeState.RUNNING if node in plan.staying and holds is None else NodeState.SILENT

        return {node: state(node) for node in sorted({*orders.voters, *self._brokers})}
