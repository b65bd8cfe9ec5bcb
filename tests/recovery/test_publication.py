"""Operators who publish at once, on a store that has no create-only write, and may die at any request."""

import asyncio
import random
from contextlib import suppress

import pytest

from logkeel.archive.backup import Backup
from logkeel.archive.objects.keyring import Keyring
from logkeel.errors import KeyUnavailable, MalformedData, NotEncrypted
from logkeel.recovery import publication
from logkeel.recovery.publication import Order, Orders
from logkeel.recovery.reports import Report
from logkeel.restore.kraft.plan import Position
from logkeel.stores.protocol import Listed


class Killed(Exception):
    pass


class PlainStore:
    def __init__(self, chance, objects, mortality=0.0):
        self._chance, self.objects, self._mortality = chance, objects, mortality

    async def put(self, key, data):
        await self._dawdle()
        self.objects[key] = data
        await self._dawdle()

    async def get(self, key):
        await self._dawdle()
        return self.objects[key]

    async def list(self, folder):
        await self._dawdle()
        found = [
            Listed(key=key, size=0, modified=0) for key in sorted(self.objects) if key.startswith(folder)
        ]
        await self._dawdle()
        return found

    async def _dawdle(self):
        if self._chance.random() < self._mortality:
            raise Killed
        for _ in range(self._chance.choice((0, 1, 3, 40))):
            await asyncio.sleep(0)


def orders(plan="a", **more):
    usual = {"rebuilds": False, "voters": (1, 2, 3), "brokers": (101, 102), "expects": ()}
    by_node = {node: Order(report=f"first-{node}") for node in (1, 2, 3)}
    return Orders(plan=plan, far=Position(offset=9, epoch=9), **usual | {"by_node": by_node} | more)


async def test_nodes_never_follow_two_plans_and_a_survivor_gets_one_through():
    rivalries = 0
    for seed in range(400):
        chance, objects, followed = random.Random(seed), {}, set()

        async def operator(plan, mortality, chance=chance, objects=objects):
            backup = Backup(PlainStore(chance, objects, mortality), ())
            with suppress(Killed):
                while not (seen := await publication.list_orders(backup.store)).in_force:
                    value = await publication.read_orders(backup, seen.open) if seen.open else orders(plan)
                    await publication.propose(backup, seen, seen.next_name(), value)

        async def node(chance=chance, objects=objects, followed=followed):
            backup = Backup(PlainStore(chance, objects), ())
            while True:
                if (seen := await publication.list_orders(backup.store)).in_force:
                    followed.add((await publication.read_orders(backup, seen.open)).plan)
                await asyncio.sleep(0)

        nodes = [asyncio.create_task(node()) for _ in range(2)]
        await asyncio.gather(*(operator(plan, 0.05) for plan in "abc"))
        await operator("d", 0)
        while not followed:
            await asyncio.sleep(0)
        for task in nodes:
            task.cancel()
        final = Backup(PlainStore(chance, objects), ())
        last = await publication.read_orders(final, (await publication.list_orders(final.store)).open)
        assert followed == {last.plan}, seed
        rivalries += sum(key.endswith(".orders") for key in objects) > 1
    assert rivalries > 50


async def test_with_a_key_only_what_it_sealed_under_that_name_is_read():
    store, key = PlainStore(random.Random(0), {}), Keyring([b"k" * 32])
    sealed, clear = Backup(store, (), key), Backup(store, ())
    first, second = (f"00000{number}_{0:016}" for number in (1, 2))
    assert await publication.propose(sealed, publication.Listing(), first, orders())
    assert await publication.propose(clear, await publication.list_orders(store), second, orders("forged"))
    assert await publication.read_orders(sealed, first) == orders()
    with pytest.raises(KeyUnavailable):
        await publication.read_orders(clear, first)
    with pytest.raises(NotEncrypted):
        await publication.read_orders(sealed, second)
    store.objects[f"recovery-plans/{second}.orders"] = store.objects[f"recovery-plans/{first}.orders"]
    with pytest.raises(MalformedData):
        await publication.read_orders(sealed, second)


@pytest.mark.parametrize(
    ("waiting", "written", "overtaken"),
    [
        ({1: "first", 2: "first", 3: "first"}, (), False),
        ({1: "first", 2: "new", 3: "new"}, (), False),
        ({3: "new"}, (1, 2, 3), False),
        ({101: "new"}, (1, 2, 3), False),
        ({1: "new", 2: "new", 3: "new"}, (), True),
        ({2: "new", 3: "new"}, (1, 2, 3), True),
        ({101: "new", 102: "new"}, (1, 2, 3), True),
    ],
)
def test_when_a_plan_is_past_following(waiting, written, overtaken):
    shape = {"is_controller": True, "is_broker": False, "log_dirs": (), "separate_metadata": False}
    reports = {node: Report(id=f"{name}-{node}", node=node, **shape) for node, name in waiting.items()}
    assert orders().is_overtaken(reports, {f"first-{node}": node for node in written}) == overtaken
