"""Serving the page: who may ask, and what a browser may do with the answer."""

import errno
import secrets
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from datetime import datetime
from functools import partial
from importlib.resources import files

import jinja2
import structlog
from aiohttp import web
from markupsafe import Markup

from logkeel.base.quoting import printable
from logkeel.base.shell import Shell
from logkeel.base.times import format_age, format_time
from logkeel.errors import LogkeelError, UsageError
from logkeel.ui.address import Address
from logkeel.ui.changes import is_deletion, old_and_new
from logkeel.ui.reader import Reader, StillReading
from logkeel.ui.views import NothingToShow, Values, Views

USUAL_PORT = 9470
"""The same at every start if it is free, so that bookmarks last."""

_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_EVERYWHERE = ("0.0.0.0", "::")
_STATIC = {"page.css": "text/css", "page.js": "text/javascript", "icon.svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; form-action 'self'; "
        "base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

log = structlog.get_logger()


@asynccontextmanager
async def serving(reader: Reader, shell: Shell, listen: tuple[str | None, int] | None) -> AsyncIterator[str]:
    """Yields the address to open, with its token. A host of None is every interface."""
    host, port = listen or ("127.0.0.1", USUAL_PORT)
    host = host or _EVERYWHERE[0]
    name = socket.gethostname() if host in _EVERYWHERE else host
    token = secrets.token_urlsafe(24)
    runner = web.AppRunner(_application(reader, shell, token, name), access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            if listen or error.errno != errno.EADDRINUSE:
                raise UsageError(
                    f"cannot listen on {host}:{port}: {error.strerror}; give --listen a free address"
                ) from None
            await web.TCPSite(runner, host, 0).start()
        reader.start_survey()
        yield f"http://{f'[{name}]' if ':' in name else name}:{runner.addresses[0][1]}/?token={token}"
    finally:
        await runner.cleanup()
        await reader.forget()


def _application(reader: Reader, shell: Shell, token: str, name: str) -> web.Application:
    @web.middleware
    async def guard(request: web.Request, handler: _Handler) -> web.StreamResponse:
        # A site that has pointed its own name at this machine sends that name.
        local = request.get_extra_info("sockname") or ("",)
        host, port = _host_and_port(request.headers.get("Host", ""))
        if host not in (*_LOOPBACK, name.lower(), local[0]) or not host:
            return web.Response(status=421, text="This page is not served under that host name.\n")
        cookie = f"logkeel-{port}"  # a browser sends a host's cookies to all its ports
        offered = (request.query.get("token", ""), request.cookies.get(cookie, ""))
        if not any(secrets.compare_digest(x.encode(errors="replace"), token.encode()) for x in offered):
            text = "First open the address that `logkeel ui` printed. Its token is new at every start.\n"
            return web.Response(status=403, text=text)
        response = await handler(request)
        if "token" in request.query:
            response.set_cookie(cookie, token, httponly=True, samesite="Lax")
        return response

    async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_HEADERS)

    application = web.Application(middlewares=[guard])
    application.on_response_prepare.append(add_headers)
    views, pages = Views(reader, shell), _Pages(reader)
    for path, view in {
        "/": views.overview,
        "/changes": views.changes,
        "/moment": views.moment,
        "/compare": views.compare,
    }.items():
        application.router.add_get(path, partial(pages.answer, view))
    for file, content_type in _STATIC.items():
        body = files("logkeel.ui").joinpath("static", file).read_bytes()
        application.router.add_get(f"/{file}", partial(_static, body, content_type))
    return application


def _host_and_port(header: str) -> tuple[str, int]:
    host, colon, port = header.lower().rpartition(":")
    if colon and port.isascii() and port.isdigit() and len(port) <= 5:
        return host.strip("[]"), int(port)
    return header.lower().strip("[]"), 80


async def _static(body: bytes, content_type: str, _: web.Request) -> web.Response:
    return web.Response(body=body, content_type=content_type)


class _Pages:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._templates = jinja2.Environment(
            loader=jinja2.PackageLoader("logkeel.ui"),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            finalize=_as_text,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )
        self._templates.filters.update(
            time=format_time, age=lambda ms: format_age(ms / 1000), number="{:,}".format, values=old_and_new
        )
        self._templates.tests["deletion"] = is_deletion
        for name in self._templates.list_templates():  # so that no view waits for its compilation
            self._templates.get_template(name)

    async def answer(
        self, view: Callable[[Address], Awaitable[Values]], request: web.Request
    ) -> web.Response:
        pairs = ((k, v) for k, v in request.query.items() if v.strip() and k not in ("token", "again"))
        address = Address(request.path, tuple(pairs))
        page = partial(self._render, address)
        try:
            if "again" in request.query:
                await self._reader.forget()
            if (fixed := address.fixed()) != address or "again" in request.query:
                return web.Response(status=303, headers={"Location": str(fixed)})
            return page(view.__name__, 200, await view(address))
        except StillReading as progress:
            response = page("loading", 202, {"message": str(progress)})
            response.headers["Refresh"] = "0"  # the next request waits for the result
            return response
        except NothingToShow as reason:
            return page("empty", 200, {"message": str(reason)})
        except UsageError as error:
            return page("failed", 400, {"message": str(error)})
        except LogkeelError as error:
            return page("failed", 502, {"message": str(error)})
        except Exception:
            log.exception("a view failed", path=request.path)
            return page("failed", 500, {"message": "This is a bug in logkeel. Its terminal has the details."})

    def _render(self, address: Address, template: str, status: int, values: Values) -> web.Response:
        backup, now = self._reader.backup, datetime.now().astimezone()
        offset = now.isoformat(timespec="seconds")[19:]
        zone = f"UTC{offset}" if now.tzname() == "UTC" else f"{now.tzname()}, UTC{offset}"
        common = {"address": address, "store": backup.store.url, "zone": zone, "read_at": None}
        text = self._templates.get_template(f"{template}.html").render(common | values)
        return web.Response(status=status, text=text, content_type="text/html")


def _as_text(value: object) -> object:
    """Escaping leaves control characters, and those can reorder or hide the text around them."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
