"""Publishing a plan, with the orders that say which reports it answers.

    recovery-plans/<number>_<id>.plan      a plan file
                               .orders    a proposal: one plan, and the reports that it answers
                               .agreed    its proposer has met no rival
                               .done      the cluster was seen to serve

Later orders can name an earlier plan, to answer nodes that came late.

Invariants. They need no create-only write, only listings that show what was acknowledged:
- A proposer agrees only if, after its proposal was stored, nothing else has appeared since it looked.
- A node follows agreed orders only while no proposal has a higher number.
So whoever proposes anew has seen all orders that a node can have followed.
"""

import asyncio
import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field

from pydantic import ConfigDict, TypeAdapter, with_config

from logkeel.archive.backup import Backup
from logkeel.recovery import reports
from logkeel.recovery.sealing import seal, unseal
from logkeel.restore.cluster.plan import ClusterRestore, PartitionLog, TopicPlan
from logkeel.restore.cluster.plan_file import cluster_plan_of
from logkeel.restore.entries import Entry
from logkeel.restore.kraft.plan import Position, Rename
from logkeel.restore.kraft.plan_file import MOST_PLAN_BYTES, Restore, decode_plan
from logkeel.restore.kraft.planner import open_plan
from logkeel.stores.protocol import Store

FOLDER = "recovery-plans/"

_NAME = re.compile(rf"{FOLDER}(?P<name>[0-9]{{6}}_[0-9a-f]{{16}})\.(?P<kind>orders|agreed|done)")
_RECEIPTS = f"{reports.FOLDER}written/"


@with_config(ConfigDict(ser_json_bytes="base64", val_json_bytes="base64"))
@dataclass(frozen=True, slots=True, kw_only=True)
class Order:
    """What one node does, beyond what the plan says of it."""

    report: str
    keeps_log: bool = False
    """Its metadata log is already this plan's."""
    renames: tuple[Rename, ...] = ()
    topics: tuple[TopicPlan, ...] = ()
    logs: Mapping[str, tuple[PartitionLog, ...]] = field(default_factory=dict)
    """Partitions that it gets from their topics' backups."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Orders:
    plan: str
    """The name under which its file is stored."""
    far: Position
    rebuilds: bool
    """It is a plan for every disk."""
    voters: tuple[int, ...]
    brokers: tuple[int, ...]
    """Without those that were retired."""
    expects: tuple[int, ...]
    """These nodes must not start on an empty disk until they have had an order."""
    by_node: Mapping[int, Order]
    findings: tuple[Entry, ...] = ()
    lost_topics: tuple[str, ...] = ()
    """They were named as losing records, so the check does not fail on them."""
    left_out: tuple[int, ...] = ()
    """Nodes that the operator has named as gone."""
    skip_damaged: bool = False
    elector: int | None = None
    """A voter that stays in its pre-start step until no partition is held."""

    def answers(self, report: reports.Report) -> bool:
        return report.node in self.by_node and self.by_node[report.node].report == report.id

    def is_overtaken(self, waiting: Mapping[int, reports.Report], receipts: Mapping[str, int]) -> bool:
        """Whether the plan is past following.

        It is, if no voter waits for it or runs from it; if a majority has lost what it wrote; or if it took
        some brokers for intact, and all have since reported an empty disk.
        """
        new = {
            node: each for node, each in waiting.items() if each.id not in receipts and not self.answers(each)
        }
        voters, written = set(self.voters), set(receipts.values())
        wiped = {node for node in voters & new.keys() & written if new[node].epoch < self.far.epoch}
        empty = {node for node, each in new.items() if not each.with_records and not each.has_log}
        return (
            voters - set(self.left_out) <= new.keys()
            or 2 * len(voters - wiped) <= len(voters)
            or (not self.rebuilds and bool(self.brokers) and set(self.brokers) <= empty)
        )


_JSON = TypeAdapter(Orders)


@dataclass(frozen=True, slots=True)
class Listing:
    """The folder at one moment, as names and kinds."""

    marks: frozenset[tuple[str, str]] = frozenset()

    @property
    def newest(self) -> str | None:
        """Of the agreed orders."""
        return max((name for name, kind in self.marks if kind == "agreed"), default=None)

    @property
    def open(self) -> str | None:
        return None if (self.newest, "done") in self.marks else self.newest

    @property
    def highest(self) -> int:
        return max((int(name[:6]) for name, _ in self.marks), default=0)

    @property
    def in_force(self) -> bool:
        return self.open is not None and int(self.open[:6]) == self.highest

    def next_name(self) -> str:
        return f"{self.highest + 1:06}_{secrets.token_hex(8)}"


@dataclass(frozen=True, slots=True, kw_only=True)
class OpenedPlan:
    controllers: Restore
    cluster: ClusterRestore | None = None


async def list_orders(store: Store) -> Listing:
    found = (_NAME.fullmatch(each.key) for each in await store.list(FOLDER))
    return Listing(frozenset((each["name"], each["kind"]) for each in found if each))


async def read_orders(backup: Backup, name: str) -> Orders:
    key = f"{FOLDER}{name}.orders"
    return unseal(backup.keyring, key, _JSON, await backup.store.get(key))


async def propose(backup: Backup, seen: Listing, name: str, orders: Orders) -> bool:
    """False if another has proposed or agreed since `seen`. `name` is its `next_name`."""
    key = f"{FOLDER}{name}.orders"
    if await list_orders(backup.store) != seen:
        return False
    await backup.store.put(key, seal(backup.keyring, key, _JSON, orders))
    if (await list_orders(backup.store)).marks != seen.marks | {(name, "orders")}:
        return False
    await backup.store.put(f"{FOLDER}{name}.agreed", b"\n")
    return True


async def mark_done(store: Store, name: str) -> None:
    await store.put(f"{FOLDER}{name}.done", b"\n")


def plan_key(name: str) -> str:
    return f"{FOLDER}{name}.plan"


async def read_published_plan(backup: Backup, orders: Orders) -> OpenedPlan:
    key = plan_key(orders.plan)
    data = await backup.store.get(key, first=MOST_PLAN_BYTES + 1)
    sealed = await asyncio.to_thread(decode_plan, data, key)
    controllers = await open_plan(backup, sealed)
    cluster = cluster_plan_of(sealed).complete(controllers) if orders.rebuilds else None
    return OpenedPlan(controllers=controllers, cluster=cluster)


async def write_receipt(store: Store, orders: Orders, node: int) -> None:
    """The node has all of the plan on its disks, and needs the store no more."""
    await store.put(f"{_RECEIPTS}{orders.plan}/{node}_{orders.by_node[node].report}", b"\n")


async def read_receipts(store: Store, orders: Orders) -> dict[str, int]:
    """The nodes that have taken this plan, by the report that was answered."""
    names = (each.key.rpartition("/")[2] for each in await store.list(f"{_RECEIPTS}{orders.plan}/"))
    found = (re.fullmatch(r"([0-9]{1,10})_([0-9a-f]{32})", name) for name in names)
    return {each[2]: int(each[1]) for each in found if each}
