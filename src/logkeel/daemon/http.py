"""The `/metrics`, `/healthz` and `/status` endpoints."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from pydantic_core import to_json

from logkeel.daemon.status import StatusReport
from logkeel.daemon.supervisor import Supervisor
from logkeel.errors import ConfigError


@asynccontextmanager
async def serving(supervisor: Supervisor, host: str | None, port: int) -> AsyncIterator[str]:
    """Yields the address that was bound."""
    endpoints = _Endpoints(supervisor, report := StatusReport(supervisor))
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
        await report.close()


class _Endpoints:
    def __init__(self, supervisor: Supervisor, report: StatusReport) -> None:
        self._supervisor = supervisor
        self._report = report

    async def metrics(self, _: web.Request) -> web.Response:
        body = generate_latest(self._supervisor.registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def health(self, _: web.Request) -> web.Response:
        if self._supervisor.healthy:
            return web.Response(text="ok\n")
        return web.Response(status=500, text="a task has died; see the log\n")

    async def status(self, _: web.Request) -> web.Response:
        return web.json_response(body=to_json(await self._report.build(), indent=2) + b"\n")
