"""The `/metrics`, `/healthz` and `/status` endpoints."""

import asyncio
import json
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import asdict

from aiohttp import web
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from logkeel.archive.objects.ranges import position
from logkeel.archive.writing.progress import Progress
from logkeel.base.tasks import monotonic
from logkeel.base.times import iso_time
from logkeel.daemon.supervisor import Supervisor
from logkeel.errors import ConfigError, LogkeelError
from logkeel.inspection.status import LogStatus, backup_status

_STATUS_DEADLINE = 5.0
_STATUS_REUSE = 1.0
"""Whoever can reach the port must not be able to run up the store's bill."""


@asynccontextmanager
async def serving(supervisor: Supervisor, host: str | None, port: int) -> AsyncIterator[str]:
    """Yields the address that was bound."""
    endpoints = _Endpoints(supervisor)
    application = web.Application()
    application.router.add_get("/metrics", endpoints.metrics)
    application.router.add_get("/healthz", endpoints.health)
    application.router.add_get("/status", endpoints.status)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            raise ConfigError(
                f"cannot listen on {host or ''}:{port}: {error.strerror}; set http.listen to a free address"
            ) from None
        yield f"{runner.addresses[0][0]}:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


class _Endpoints:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._lock = asyncio.Lock()
        self._stored: list[LogStatus] = []
        self._store_error: str | None = None
        self._read_at = -math.inf

    async def metrics(self, _: web.Request) -> web.Response:
        body = generate_latest(self._supervisor.registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def health(self, _: web.Request) -> web.Response:
        if self._supervisor.healthy:
            return web.Response(text="ok\n")
        return web.Response(status=500, text="a task has died; see the log\n")

    async def status(self, _: web.Request) -> web.Response:
        await self._read_store()
        stored, log_backups = {status.log: status for status in self._stored}, self._supervisor.log_backups
        logs = [
            asdict(stored.get(log) or LogStatus(log=log, timelines=[], unreadable_timelines=[]))
            | {"daemon": _live(log_backup.progress)}
            for log, log_backup in sorted(log_backups.items())
        ]
        report: dict[str, object] = {
            "store": self._supervisor.backup.store.url,
            "store_error": self._store_error,
            "logs": logs,
        }
        report |= {"coverage": asdict(self._supervisor.coverage)}
        return web.json_response(text=json.dumps(report, indent=2) + "\n")

    async def _read_store(self) -> None:
        """While the store fails, its last good picture stays."""
        async with self._lock:
            if monotonic() < self._read_at + _STATUS_REUSE:
                return
            try:
                async with asyncio.timeout(_STATUS_DEADLINE):
                    self._stored = await backup_status(
                        self._supervisor.backup, list(self._supervisor.log_backups)
                    )
                self._store_error = None
            except (LogkeelError, TimeoutError) as error:
                self._store_error = str(error) or f"no answer within {_STATUS_DEADLINE:.0f} s"
            self._read_at = monotonic()


def _live(progress: Progress) -> dict[str, object]:
    backlog = progress.backlog
    return {
        "timeline": progress.timeline or None,
        "standby": progress.standby,
        "committed_position": position(backlog.committed) if backlog else None,
        "durable_position": position(backlog.durable) if backlog else None,
        "lag_seconds": round(progress.lag_seconds(monotonic()), 3),
        "lag_offsets": backlog.lag_offsets if backlog else 0,
        "last_synced_at": iso_time(int(progress.last_synced * 1000) or None),
        "problems": dict(progress.problems),
    }
