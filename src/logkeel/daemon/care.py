"""When the daemon verifies and prunes its logs: one log at a time, and never in the way of shipping."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from logkeel.archive.follower import Follower
from logkeel.archive.runtime import monotonic
from logkeel.config.settings import Settings
from logkeel.daemon.care_log import Carer
from logkeel.daemon.care_metrics import CareMetrics, Standing
from logkeel.daemon.roster import Roster
from logkeel.errors import StoreError
from logkeel.inspection.kraft_faults import GuardState

_SOON = 30.0
"""The wait for the first round, and for the first retry after a failure. Each further retry doubles it."""
_STANDBY_SLOWDOWN = 4
"""A standby prunes less often, so that the peers of a writer do not fold the same topic again."""


@dataclass(slots=True, kw_only=True)
class _Timer:
    interval: float
    due: float
    failures: int = 0

    @staticmethod
    def start(interval: float | None) -> "_Timer":
        return _Timer(
            interval=interval or math.inf, due=monotonic() + min(interval, _SOON) if interval else math.inf
        )

    def wind(self, *, failed: bool, factor: float) -> None:
        self.failures = self.failures + 1 if failed else 0
        retry = _SOON * 2 ** min(self.failures - 1, 32) if failed else math.inf
        self.due = monotonic() + min(self.interval * factor, retry)


@dataclass(slots=True, kw_only=True)
class _Ward:
    follower: Follower
    standing: Standing
    verification: _Timer
    retention: _Timer
    timeline: int = 0
    carer: Carer | None = None


class Care:
    def __init__(self, settings: Settings, roster: Roster) -> None:
        self._settings = settings
        self._roster = roster
        self._wards: dict[str, _Ward] = {}

    def standings(self) -> dict[str, Standing]:
        return {log: ward.standing for log, ward in self._current_wards().items()}

    async def run(self) -> None:
        intervals = (self._settings.verification.interval, self._settings.retention.pass_interval())
        tick = min(_SOON, *(interval or math.inf for interval in intervals)) / 4
        while True:
            for ward in self._current_wards().values():
                await self._attend(ward)
            await asyncio.sleep(tick)

    def _current_wards(self) -> dict[str, _Ward]:
        followers = self._roster.followers
        kept = {log: ward for log, ward in self._wards.items() if followers.get(log) is ward.follower}
        self._wards = {log: kept.get(log) or self._ward(follower) for log, follower in followers.items()}
        return self._wards

    def _ward(self, follower: Follower) -> _Ward:
        interval = self._settings.verification.interval
        return _Ward(
            follower=follower,
            standing=Standing(progress=follower.progress, interval=interval),
            verification=_Timer.start(interval),
            retention=_Timer.start(self._settings.retention.pass_interval()),
        )

    async def _attend(self, ward: _Ward) -> None:
        standing, chance = ward.standing, self._roster.backup.runtime.chance
        if (carer := self._carer(ward)) and monotonic() >= ward.verification.due:
            error = await _attempt(ward.follower, "verification", carer.verify)
            # A store that does not answer says nothing about the backup. The last success grows old.
            standing.failed = standing.failed or not (error is None or isinstance(error, StoreError))
            ward.verification.wind(failed=standing.failed or error is not None, factor=chance.uniform(0.9, 1))
        keep = self._settings.retention.keep
        if keep and (carer := self._carer(ward)) and monotonic() >= ward.retention.due:
            error = await _attempt(ward.follower, "retention", partial(carer.prune, keep))
            slowdown = _STANDBY_SLOWDOWN if standing.progress.standby else 1
            ward.retention.wind(failed=error is not None, factor=slowdown * chance.uniform(0.9, 1))

    def _carer(self, ward: _Ward) -> Carer | None:
        following = ward.follower.following
        if following is None:
            ward.carer = None
        elif ward.carer is None or ward.carer.following is not following:
            if ward.timeline not in (0, following.timeline.info.number):
                ward.standing.guard, ward.standing.window, ward.standing.failed = GuardState(), None, False
                ward.verification = _Timer.start(ward.standing.interval)
            ward.timeline = following.timeline.info.number
            ward.carer = Carer(self._settings, ward.follower, following, ward.standing, self._roster)
        return ward.carer


async def _attempt(
    follower: Follower, activity: str, work: Callable[[], Awaitable[None]]
) -> Exception | None:
    try:
        await work()
    except Exception as error:  # noqa: BLE001 - not even a bug here may end the daemon, or the care of other logs
        follower.faults.record(activity, error)
        return error
    follower.faults.clear(activity)
    return None


async def enrol(settings: Settings, roster: Roster) -> None:
    care = Care(settings, roster)
    roster.registry.register(CareMetrics(care.standings))
    if settings.verification.interval or settings.retention.keep:
        roster.spawn(care.run)
