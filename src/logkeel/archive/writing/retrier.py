"""Living with failures: say each one once, count it, and try again after a pause."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

import structlog

from logkeel.archive.runtime import Runtime
from logkeel.archive.writing.progress import Progress
from logkeel.base.backoff import Backoff
from logkeel.base.tasks import monotonic
from logkeel.errors import (
    LogkeelError,
    SourceChanged,
    SourceUnavailable,
    StoreUnavailable,
)

Result = TypeVar("Result")

_LONGEST_PAUSE = 2.0
_LONGEST_PAUSE_IF_LASTING = 15.0
"""For faults that need a person. Kafka logs an error for each denied request."""
_REMIND_AFTER = 300.0


@dataclass(slots=True, kw_only=True)
class _Streak:
    since: float
    count: int = 0
    said: tuple[type, float] | None = None


class Retrier:
    def __init__(self, progress: Progress, runtime: Runtime, *, give_up_after: float | None = None) -> None:
        """A passing fault is raised after `give_up_after` seconds, if given, and a lasting one at once."""
        self._progress = progress
        self._runtime = runtime
        self._give_up_after = give_up_after
        self._streaks: dict[str, _Streak] = {}
        self.logger = structlog.get_logger().bind(log=progress.log)

    def record(self, activity: str, error: Exception) -> None:
        """Count a failure, and log it unless the activity is already known to fail in this way."""
        streak = self._streaks.setdefault(activity, _Streak(since=monotonic()))
        streak.count += 1
        self._progress.note_failure(activity, error)
        if not streak.said or streak.said[0] is not type(error) or monotonic() > streak.said[1]:
            streak.said = (type(error), monotonic() + _REMIND_AFTER)
            if not isinstance(error, LogkeelError):
                self.logger.error("unexpected error; please report it", activity=activity, exc_info=error)
            else:
                say = self.logger.warning if _is_transient(error) else self.logger.error
                say(str(error), activity=activity)

    async def pause(self, activity: str, error: Exception) -> None:
        """Record a failure, and wait before the next attempt."""
        if self._give_up_after is not None:
            streak = self._streaks.get(activity)
            if not _is_transient(error) or (streak and monotonic() - streak.since >= self._give_up_after):
                raise GivenUp(error) from error
        self.record(activity, error)
        await back_off(error, self._streaks[activity].count, self._runtime)

    def clear(self, activity: str) -> None:
        if streak := self._streaks.pop(activity, None):
            del self._progress.problems[activity]
            self.logger.info(
                "recovered", activity=activity, after_seconds=round(monotonic() - streak.since, 1)
            )

    def forget(self, *activities: str) -> None:
        """These activities have ended, so their failures no longer describe anything."""
        for activity in activities:
            self._streaks.pop(activity, None)
            self._progress.problems.pop(activity, None)

    async def persist(self, activity: str, attempt: Callable[[], Awaitable[Result]]) -> Result:
        """Repeat until it works. Only a changed source ends that."""
        while True:
            try:
                result = await attempt()
            except SourceChanged:
                raise
            except LogkeelError as error:
                await self.pause(activity, error)
            else:
                self.clear(activity)
                return result


class GivenUp(Exception):
    """Carries an error past every retry loop, when the caller's time is up."""

    def __init__(self, error: Exception) -> None:
        self.error = error


async def back_off(error: Exception, failures: int, runtime: Runtime) -> None:
    longest = _LONGEST_PAUSE if _is_transient(error) else _LONGEST_PAUSE_IF_LASTING
    await asyncio.sleep(Backoff(limit=longest, jitter=0.5, chance=runtime.chance).delay(failures))


def _is_transient(error: Exception) -> bool:
    return isinstance(error, SourceUnavailable | SourceChanged | StoreUnavailable)
