"""A store in a bucket: all that S3, GCS and Azure have in common.

Invariants:
- Every attempt has a deadline. Only what may pass by itself is tried again, and any request may be resent:
  a key has one content, and deleting twice is harmless.
- `ObjectMissing` and an empty listing come only from a bucket that exists and said so.
- `create` never overwrites an object that was there when it began, whatever the server makes of conditions.
"""

import asyncio
import io
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

from logkeel.base.backoff import Backoff
from logkeel.errors import ConfigError, ObjectMissing, StoreDenied, StoreError, StoreUnavailable
from logkeel.stores.bucket.backend import (
    CONNECTIONS,
    AlreadyExists,
    Backend,
    CredentialsRejected,
    Page,
    PerhapsMissing,
    Query,
    TlsFailure,
    Unsupported,
)
from logkeel.stores.bucket.trust import read_authorities
from logkeel.stores.counting import OPERATIONS
from logkeel.stores.names import check_folder, check_key, is_key
from logkeel.stores.options import Bucket, StoreOptions
from logkeel.stores.protocol import Listed
from logkeel.stores.timeouts import allowance

T = TypeVar("T")
Connect = Callable[[Bucket, StoreOptions, dict[str, int]], Awaitable[Backend]]
"""Makes a backend, which counts each request that it sends in the given mapping."""

_BACKOFF = Backoff(limit=5, growth=3, jitter=0.5)
_PARALLEL_DELETES = 8
# The most that S3 and GCS give.
_PAGE_KEYS = 1000
# A listing starts a little early, and may hold foreign names. Some more keys cost less than another page.
_SPARE_KEYS = 16


class BucketStore:
    def __init__(
        self,
        bucket: Bucket,
        options: StoreOptions,
        connect: Connect,
        backend: Backend,
        requests: dict[str, int],
        authorities: str | None,
    ) -> None:
        self._bucket = bucket
        self._options = options
        self._connect = connect
        self._backend = backend
        self._requests = requests
        self._authorities = authorities
        self._retired: list[Backend] = []
        self._delete_batch = backend.delete_batch
        self._connections = asyncio.Semaphore(CONNECTIONS)
        """The wait for a free connection must not count against an attempt's deadline."""
        self._early = asyncio.Semaphore(CONNECTIONS // 4)
        """Uploads that wait for their turn must leave connections to those that they wait for."""

    @classmethod
    async def open(cls, bucket: Bucket, options: StoreOptions, connect: Connect) -> "BucketStore":
        authorities = await asyncio.to_thread(read_authorities, options.ca_file)
        requests = dict.fromkeys(OPERATIONS, 0)
        return cls(bucket, options, connect, await connect(bucket, options, requests), requests, authorities)

    @property
    def url(self) -> str:
        return self._bucket.url

    @property
    def http_requests(self) -> Mapping[str, int]:
        return self._requests

    async def put(self, key: str, data: bytes, *, turn: asyncio.Event | None = None) -> None:
        upload = partial(self._upload, self._name(key), data, exclusive=False)
        if turn and not turn.is_set() and not self._early.locked():
            with suppress(StoreError, TimeoutError):  # a turn may come later than any deadline
                async with self._early, self._connections:
                    await upload(turn=turn)
                    return
        if turn:
            await turn.wait()
        await self._retry(f"write {key!r}", upload)

    async def create(self, key: str, data: bytes) -> bool:
        return await self._retry(f"write {key!r}", partial(self._create, self._name(key), data))

    async def enforces_create_only(self, key: str, data: bytes) -> bool:
        """Whether the server itself refuses a create-only write. `key` must hold `data` already."""
        try:
            await self._retry(f"write {key!r}", partial(self._upload, self._name(key), data, exclusive=True))
        except AlreadyExists:
            return True
        except Unsupported:
            pass
        return False

    async def get(self, key: str, *, start: int = 0, first: int | None = None) -> bytes:
        return await self._retry(f"read {key!r}", partial(self._download, self._name(key), start, first))

    async def list(self, folder: str, *, after: str = "", limit: int | None = None) -> Sequence[Listed]:
        prefix = self._bucket.prefix
        start = _start_before(after.removeprefix(folder)) if after.startswith(folder) else ""
        # Some servers refuse a starting point outside the folder.
        query = Query(
            prefix=prefix + folder,
            after=prefix + folder + start if start else "",
            limit=_PAGE_KEYS if limit is None else min(_PAGE_KEYS, limit + _SPARE_KEYS),
        )
        found: dict[str, Listed] = {}
        async for page in self._pages(folder, query):
            for listed in page.objects:
                key = listed.key.removeprefix(prefix)
                if listed.key.startswith(query.prefix) and key > after and is_key(key):
                    found[key] = Listed(key=key, size=listed.size, modified=listed.modified)
            if limit is not None and len(found) >= limit:
                break
        return [found[key] for key in sorted(found)[:limit]]

    async def folders(self, folder: str) -> Sequence[str]:
        query = Query(prefix=self._bucket.prefix + folder, shallow=True, limit=_PAGE_KEYS)
        names: set[str] = set()
        async for page in self._pages(folder, query):
            names.update(path.removeprefix(query.prefix).removesuffix("/") for path in page.folders)
        return sorted(filter(is_key, names))

    async def delete(self, keys: Sequence[str]) -> None:
        names = [self._name(key) for key in keys]
        size = self._delete_batch
        try:
            await self._delete([names[start : start + size] for start in range(0, len(names), size)])
        except Unsupported:
            self._delete_batch = 1
            await self._delete([[name] for name in names])

    async def close(self) -> None:
        for backend in (*self._retired, self._backend):
            await backend.close()

    def _name(self, key: str) -> str:
        check_key(key)
        return self._bucket.prefix + key

    async def _retry(self, action: str, attempt: Callable[[], Awaitable[T]]) -> T:
        failures = 0
        renewed = False
        while True:
            try:
                async with self._connections:
                    return await attempt()
            except TimeoutError:
                error: StoreError = StoreUnavailable(
                    f"{self._options.endpoint or 'the store'} did not answer in time; "
                    "check the server and the network, or raise store.timeout"
                )
            except StoreError as caught:
                error = caught
            failures += 1
            if isinstance(error, CredentialsRejected) and not renewed:
                renewed = True
            elif isinstance(error, StoreUnavailable) and failures < self._options.attempts:
                await asyncio.sleep(_BACKOFF.delay(failures))
            elif not (isinstance(error, TlsFailure) and await self._reload_ca_file()):
                error.args = (f"cannot {action} in {self.url}: {error}",)
                try:
                    raise error
                finally:
                    del error  # or its traceback would keep the body alive in a cycle

    async def _reload_ca_file(self) -> bool:
        """Connect again if store.ca_file has changed."""
        try:
            authorities = await asyncio.to_thread(read_authorities, self._options.ca_file)
            if authorities == self._authorities:
                return False
            backend = await self._connect(self._bucket, self._options, self._requests)
        except ConfigError:
            return False
        self._retired.append(self._backend)  # it may still have requests in flight
        self._backend, self._authorities = backend, authorities
        return True

    async def _upload(
        self, name: str, data: bytes, *, exclusive: bool, turn: asyncio.Event | None = None
    ) -> None:
        try:
            async with asyncio.timeout(allowance(self._options.timeout, len(data))):
                await self._backend.upload(name, data, exclusive=exclusive, turn=turn)
        except StoreDenied as denial:
            # Where an object may be created but not replaced, a resent write is refused.
            if isinstance(denial, CredentialsRejected) or not await self._holds(name, data):
                raise
            if exclusive:
                raise AlreadyExists(str(denial)) from None

    async def _equals(self, name: str, data: bytes) -> bool:
        return await self._download(name, 0, len(data) + 1) == data

    async def _holds(self, name: str, data: bytes) -> bool:
        with suppress(StoreError, TimeoutError):
            return await self._equals(name, data)
        return False

    async def _create(self, name: str, data: bytes) -> bool:
        """Some servers ignore the condition without a word, hence a look before and a look after."""
        try:
            return await self._equals(name, data)
        except ObjectMissing:
            pass
        try:
            await self._upload(name, data, exclusive=True)
        except AlreadyExists:
            pass
        except Unsupported:
            await self._upload(name, data, exclusive=False)
        try:
            return await self._equals(name, data)
        except ObjectMissing:
            raise StoreUnavailable("the object was gone right after it was written") from None

    async def _download(self, name: str, start: int, first: int | None) -> bytes:
        loop = asyncio.get_running_loop()
        timeout, began = self._options.timeout, loop.time()
        body = io.BytesIO()
        deadline = asyncio.timeout(timeout)

        def receive(piece: bytes) -> None:
            body.write(piece)
            if not deadline.expired():
                deadline.reschedule(min(loop.time() + timeout, began + allowance(timeout, body.tell())))

        try:
            async with deadline:
                offset = await self._backend.download(name, start, first, receive)
        except PerhapsMissing as answer:
            if await self._is_listed(name):
                raise answer.if_present from None
            raise ObjectMissing("there is no such object") from None
        if offset > start:
            raise StoreError(
                "the server sent another part than was asked for; check any proxy in front of it"
            )
        return body.getvalue()[start - offset :][:first]

    async def _is_listed(self, name: str) -> bool:
        page = await self._page(Query(prefix=name, limit=1))
        return any(listed.key == name for listed in page.objects)

    async def _page(self, query: Query) -> Page:
        async with asyncio.timeout(allowance(self._options.timeout, 256 * query.limit)):
            page = await self._backend.page(query)
        if page.next_token is not None and page.next_token == query.token:
            raise StoreError("the server sends the same page again and again; check any proxy in front of it")
        return page

    async def _pages(self, folder: str, query: Query) -> AsyncIterator[Page]:
        check_folder(folder)
        while True:
            page = await self._retry(f"list {folder or '/'!r}", partial(self._page, query))
            yield page
            if page.next_token is None:
                return
            query = replace(query, token=page.next_token, limit=_PAGE_KEYS)

    async def _delete(self, batches: Sequence[Sequence[str]]) -> None:
        pending = iter(batches)
        errors: list[StoreError] = []

        async def work() -> None:
            while not errors and (batch := next(pending, None)):
                try:
                    await self._retry("delete objects", partial(self._remove, batch))
                except StoreError as error:
                    errors.append(error)

        await asyncio.gather(*(work() for _ in batches[:_PARALLEL_DELETES]))
        if errors:
            raise errors[0]

    async def _remove(self, names: Sequence[str]) -> None:
        try:
            async with asyncio.timeout(allowance(self._options.timeout, 8192 * len(names))):
                await self._backend.remove(names)
        except PerhapsMissing as answer:
            if await self._is_listed(names[0]):
                raise answer.if_present from None


def _start_before(key: str) -> str:
    """A start that loses no later key on a server that walks folders, as SeaweedFS does.

    There the folder `a` comes before the names `a` and `a-b`, though as a key `a/1` sorts after both.
    """
    return re.split(r"[\x00-.]", key)[0].rstrip("/")[:-1]
