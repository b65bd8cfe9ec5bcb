"""Running coroutines side by side, and waiting by the event loop's clock."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Iterable
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

REQUESTS_IN_FLIGHT = 16
BYTES_IN_FLIGHT = 48 * 2**20


def monotonic() -> float:
    return asyncio.get_running_loop().time()


async def wait_for(event: asyncio.Event, seconds: float | None) -> bool:
    """Sleep until the event is set or the time is up, and say whether it is set."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


async def cancel_all(tasks: Iterable[asyncio.Future[Any]]) -> None:
    running = list(tasks)
    for task in running:
        task.cancel()
    await asyncio.gather(*running, return_exceptions=True)


async def alongside(main: Coroutine[Any, Any, Result], *others: Coroutine[Any, Any, object]) -> Result:
    """Run `others` for as long as `main` runs. The first failure ends them all, and is raised as it is."""
    leader = asyncio.ensure_future(main)
    tasks: list[asyncio.Future[Any]] = [leader, *(asyncio.ensure_future(other) for other in others)]
    try:
        while not leader.done():
            await asyncio.wait([task for task in tasks if not task.done()], return_when="FIRST_COMPLETED")
            for task in tasks:
                if task.done():
                    task.result()
        return leader.result()
    finally:
        await cancel_all(tasks)


async def first_of(*rivals: Coroutine[Any, Any, Result]) -> Result:
    """The outcome of the first to end. The others are cancelled."""
    tasks = [asyncio.ensure_future(each) for each in rivals]
    try:
        await asyncio.wait(tasks, return_when="FIRST_COMPLETED")
        return next(task for task in tasks if task.done()).result()
    finally:
        await cancel_all(tasks)


async def prefetched(
    items: Iterable[Item],
    fetch: Callable[[Item], Awaitable[Result]],
    weight: Callable[[Item], int] = lambda _: 0,
) -> AsyncGenerator[tuple[Item, Result], None]:
    """Results in order, with a bounded number of requests and bytes ahead. Use with `aclosing`."""
    window: deque[tuple[Item, asyncio.Future[Result]]] = deque()

    def full(item: Item) -> bool:
        ahead = sum(weight(waiting) for waiting, _ in window)
        return len(window) >= REQUESTS_IN_FLIGHT or ahead + weight(item) > BYTES_IN_FLIGHT

    try:
        for item in items:
            while window and full(item):
                await window[0][1]
                yield window[0][0], window.popleft()[1].result()
            window.append((item, asyncio.ensure_future(fetch(item))))
        while window:
            await window[0][1]
            yield window[0][0], window.popleft()[1].result()
    finally:
        await cancel_all(task for _, task in window)


async def fetch_all(items: Iterable[Item], fetch: Callable[[Item], Awaitable[Result]]) -> list[Result]:
    async with contextlib.aclosing(prefetched(items, fetch)) as results:
        return [result async for _, result in results]
