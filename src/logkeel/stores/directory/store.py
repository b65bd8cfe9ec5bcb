"""A store in a local or mounted directory."""

import asyncio
import concurrent.futures
import contextlib
import errno
import os
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from logkeel.errors import StoreDenied, StoreError, StoreUnavailable
from logkeel.stores.directory.file_tree import FileTree
from logkeel.stores.names import check_folder, check_key
from logkeel.stores.options import DEFAULT_TIMEOUT
from logkeel.stores.protocol import Listed
from logkeel.stores.timeouts import allowance

T = TypeVar("T")

# A call on a dead mount never returns, so this also bounds the threads and bodies that such calls hold.
_THREADS = 8
# A read, a listing or a deletion has no size beforehand, and gets the time of a large object.
_UNKNOWN_SIZE = 32 * 1024 * 1024


class DirectoryStore:
    """With `create`, the directory is made on first use, and only then."""

    def __init__(self, path: Path, *, create: bool, timeout: float = DEFAULT_TIMEOUT) -> None:
        self._path = path.absolute()
        self._tree = FileTree(self._path, create=create)
        self._timeout = timeout
        self._slots = asyncio.Semaphore(_THREADS)

    @property
    def url(self) -> str:
        return str(self._path)

    async def put(self, key: str, data: bytes, *, turn: asyncio.Event | None = None) -> None:
        check_key(key)
        if turn:
            await turn.wait()
        await self._call(f"write {key!r}", len(data), lambda: self._tree.write(key, data, replace=True))

    async def create(self, key: str, data: bytes) -> bool:
        check_key(key)
        return await self._call(
            f"write {key!r}", len(data), lambda: self._tree.write(key, data, replace=False)
        )

    async def get(self, key: str, *, start: int = 0, first: int | None = None) -> bytes:
        check_key(key)
        size = _UNKNOWN_SIZE if first is None else first
        return await self._call(f"read {key!r}", size, lambda: self._tree.read(key, start, first))

    async def list(self, folder: str, *, after: str = "", limit: int | None = None) -> Sequence[Listed]:
        check_folder(folder)
        return await self._call(
            f"list {folder or '/'!r}", _UNKNOWN_SIZE, lambda: self._tree.walk(folder, after, limit)
        )

    async def folders(self, folder: str) -> Sequence[str]:
        check_folder(folder)
        return await self._call(f"list {folder or '/'!r}", 0, lambda: self._tree.folders(folder))

    async def delete(self, keys: Sequence[str]) -> None:
        for key in keys:
            check_key(key)
        if keys:
            await self._call("delete objects", _UNKNOWN_SIZE, lambda: self._tree.remove(keys))

    async def close(self) -> None:
        """Nothing stays open between calls."""

    async def _call(self, action: str, size: int, work: Callable[[], T]) -> T:
        seconds = allowance(self._timeout, size)
        try:
            async with asyncio.timeout(seconds):
                await self._slots.acquire()
                return await self._in_thread(work)
        except TimeoutError as error:
            raise StoreUnavailable(
                f"cannot {action} in {self.url}: the file system did not answer in {seconds:.3g} s; "
                "check the disk or mount, or raise store.timeout"
            ) from error
        except OSError as error:
            raise _explain(f"cannot {action} in {self.url}", error) from error

    def _in_thread(self, work: Callable[[], T]) -> asyncio.Future[T]:
        """An executor would not do: Python joins its threads at exit, and so would hang with a dead mount."""
        loop = asyncio.get_running_loop()
        outcome: concurrent.futures.Future[T] = concurrent.futures.Future()

        def run() -> None:
            try:
                if outcome.set_running_or_notify_cancel():
                    outcome.set_result(work())
            except BaseException as error:  # noqa: BLE001 - raised again in the task that waits
                outcome.set_exception(error)
            finally:
                with contextlib.suppress(RuntimeError):  # the loop has closed
                    loop.call_soon_threadsafe(self._slots.release)

        try:
            threading.Thread(target=run, name="logkeel-directory", daemon=True).start()
        except RuntimeError as error:
            self._slots.release()
            raise StoreUnavailable(f"cannot use {self.url}: {error}; raise the limit on processes") from error
        return asyncio.wrap_future(outcome)


def _explain(failure: str, error: OSError) -> StoreError:
    cause = f"{failure}: {error.strerror or error}"
    match error.errno:
        case errno.ENOSPC | errno.EDQUOT:
            return StoreUnavailable(f"{cause}; the disk or quota is full, so free some space")
        case errno.EACCES | errno.EPERM:
            return StoreDenied(f"{cause}; give user {os.geteuid()} access to the directory and all in it")
        case errno.EROFS:
            return StoreDenied(f"{cause}; mount it writable")
        case errno.ENOTDIR | errno.EISDIR:
            return StoreError(f"{cause}; a file and a folder need the same name, so move the other one away")
        case errno.ENAMETOOLONG:
            return StoreError(f"{cause}; this file system cannot hold that name")
        case errno.EXDEV:
            return StoreError(f"{cause}; keep the whole store on one file system")
    return StoreUnavailable(f"{cause}; check the disk or mount")
