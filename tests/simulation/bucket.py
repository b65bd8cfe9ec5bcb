"""A store in memory, and a client of it that suffers what a network can do."""

import asyncio
import math
from bisect import bisect_left, bisect_right, insort
from dataclasses import dataclass

from logkeel.base.tasks import monotonic
from logkeel.errors import ObjectMissing, StoreUnavailable
from logkeel.stores.protocol import Listed
from tests.simulation.cluster import BOOT_TIME


class Bucket:
    """`on_put(key, data)` may return other bytes to store. `on_delete(key)` comes after the fact."""

    def __init__(self):
        self.objects = {}
        self.created, self.modified = {}, {}
        self.deleted_at = 0
        self._sorted = []
        self.on_put = lambda key, data: data
        self.on_delete = lambda key: None

    def put(self, key, data):
        data = self.on_put(key, data)
        if key not in self.objects:
            insort(self._sorted, key)
            self.created[key] = BOOT_TIME + monotonic()
        self.objects[key] = data
        self.modified[key] = BOOT_TIME + monotonic()

    def delete(self, key):
        if self.objects.pop(key, None) is not None:
            del self._sorted[bisect_left(self._sorted, key)]
            self.deleted_at = BOOT_TIME + monotonic()
            self.on_delete(key)

    def keys(self, folder, after="", most=None):
        start = max(bisect_left(self._sorted, folder), bisect_right(self._sorted, after))
        end = bisect_left(self._sorted, folder + "\U0010ffff")
        return self._sorted[start : end if most is None else min(end, start + most)]


@dataclass
class Weather:
    """The chance of each fault, per request."""

    refusal: float = 0
    lost_reply: float = 0
    late: float = 0
    slow: float = 0
    down: bool = False
    page: int = 1000
    in_flight: int = 0
    """Requests whose senders gave up, and that have yet to arrive."""


async def _undisturbed():
    pass


class Client:
    url = "memory://"

    def __init__(self, bucket, chance, weather=None, step=_undisturbed):
        self._bucket, self.chance, self._step = bucket, chance, step
        self.weather = weather or Weather()
        self.requests = []

    async def put(self, key, data, *, turn=None):
        if turn:
            await turn.wait()
        await self._request("put", lambda: self._bucket.put(key, data))

    async def create(self, key, data):
        def act():
            if key not in self._bucket.objects:
                self._bucket.put(key, data)
            return self._bucket.objects[key] == data

        return await self._request("put", act)

    async def get(self, key, *, start=0, first=None):
        data = await self._request("get", lambda: self._bucket.objects.get(key))
        if data is None:
            raise ObjectMissing(key)
        return data[start:][:first]

    async def list(self, folder, *, after="", limit=None):
        bucket, found, asked = self._bucket, [], [BOOT_TIME + monotonic()]

        def page():
            keys = bucket.keys(folder, found[-1].key if found else after, self.weather.page + 1)
            for key in keys[: self.weather.page]:
                # A page is no view of one moment: it may lack what was written while it was being made.
                new = bucket.created[key] > asked[0] and bucket.deleted_at < asked[0]
                if new and self.weather.slow and self.chance.random() < 0.3:
                    continue
                found.append(Listed(key=key, size=len(bucket.objects[key]), modified=bucket.modified[key]))
            asked[0] = BOOT_TIME + monotonic()
            return len(keys) > self.weather.page and len(found) < (limit or math.inf)

        while await self._request("list", page):
            pass
        return found[:limit]

    async def folders(self, folder):
        keys = await self._request("list", lambda: self._bucket.keys(folder))
        return sorted({rest.split("/")[0] for key in keys if "/" in (rest := key.removeprefix(folder))})

    async def delete(self, keys):
        for half in (keys[1::2], keys[::2]):  # a batch is not atomic
            await self._request("delete", lambda half=half: [self._bucket.delete(key) for key in half])

    async def close(self):
        pass

    async def _request(self, operation, act):
        chance, weather = self.chance, self.weather
        self.requests.append(operation)
        await self._step()
        await asyncio.sleep(
            chance.uniform(1, 8) if chance.random() < weather.slow else chance.uniform(0, 0.03)
        )
        if weather.down or chance.random() < weather.refusal:
            raise StoreUnavailable("refused")
        if operation in ("put", "delete") and chance.random() < weather.late:
            weather.in_flight += 1
            asyncio.get_running_loop().call_later(chance.uniform(0, 25), self._arrive, act)
            raise StoreUnavailable("timed out")
        result = act()
        await self._step()
        if chance.random() < weather.lost_reply:
            raise StoreUnavailable("the reply was lost")
        return result

    def _arrive(self, act):
        self.weather.in_flight -= 1
        act()
