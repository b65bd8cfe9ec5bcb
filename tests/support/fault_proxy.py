"""A loopback HTTP proxy that makes a real S3, GCS or Azure server misbehave. It runs in a thread of its own.

    with FaultProxy(minio.endpoint) as proxy:      # point store.endpoint at proxy.endpoint
        proxy.freeze()
        ...
        proxy.heal()

A fault applies to the `kinds` of request given (put, get, list, delete; by default all), for `times`
requests or until `heal()`. Faults are tried in the order in which they were set.
"""

import asyncio
import collections
import contextlib
import json
import threading
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import parse_qs, urlsplit

from tests.support.machine import free_port

KINDS = ("put", "get", "list", "delete")


@dataclass
class Request:
    method: str
    target: str
    headers: dict[str, str]
    """Names are in lower case."""
    body: bytes

    @property
    def is_gcs(self):
        return "/storage/v1/" in self.target

    @property
    def kind(self):
        url = urlsplit(self.target)
        query = parse_qs(url.query, keep_blank_values=True)
        if self.method == "DELETE" or (self.method == "POST" and "delete" in query):
            return "delete"
        if self.method in ("PUT", "POST"):
            return "put"
        listing = "list-type" in query or query.get("comp") == ["list"]
        return "list" if listing or (self.is_gcs and url.path.endswith("/o")) else "get"


@dataclass
class _Fault:
    act: Callable
    kinds: tuple[str, ...]
    times: int | None
    when: Callable | None


def reply(status, body=b"", headers=None):
    lines = [f"HTTP/1.1 {status} Injected", f"Content-Length: {len(body)}"]
    lines += [f"{name}: {value}" for name, value in (headers or {}).items()]
    return "\r\n".join([*lines, "", ""]).encode() + body


def error_reply(request, status, code, message="Injected fault"):
    if request.is_gcs:
        body = json.dumps({"error": {"code": status, "message": f"{code}: {message}"}})
    else:
        body = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
        if "x-ms-version" in request.headers:
            return reply(status, body.encode(), {"Content-Type": "application/xml", "x-ms-error-code": code})
    return reply(status, body.encode())


class FaultProxy:
    def __init__(self, upstream):
        url = urlsplit(upstream)
        assert (url.scheme, url.hostname) == ("http", "127.0.0.1")
        self._upstream = url.port
        self.port = free_port()
        self.endpoint = f"http://127.0.0.1:{self.port}{url.path}"
        self.counts = collections.Counter()
        """Requests received, by kind."""
        self.recent = collections.deque(maxlen=200)
        """The latest requests, without their bodies."""
        self.latency = 0.0
        """Seconds added to every request."""
        self._faults = []
        self._server = None
        self._connections = set()
        self._thawed = asyncio.Event()
        self._thawed.set()
        self._loop = asyncio.SelectorEventLoop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        self.heal()
        return self

    def __exit__(self, *_):
        self.refuse()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def heal(self):
        """End every fault. Requests that were frozen now reach the server, even if their senders gave up."""
        self._run(self._heal())

    def freeze(self):
        """Take requests, and neither pass them on nor answer."""
        self._run(self._freeze())

    def refuse(self):
        """Drop all connections and refuse new ones."""
        self._run(self._refuse())

    def fail(self, status=500, code="InternalError", message="Injected fault", **which):
        """Answer with an error, in the server's dialect, and pass nothing on."""

        async def act(request):
            return error_reply(request, status, code, message)

        self.inject(act, **which)

    def throttle(self, **which):
        self.fail(503, "SlowDown", **which)

    def refuse_deletes(self):
        self.fail(403, "AccessDenied", kinds=("delete",))

    def answer(self, status, body=b"", headers=None, **which):
        async def act(_):
            return reply(status, body, headers)

        self.inject(act, **which)

    def hang(self, **which):
        """Swallow requests for good."""
        self.inject(lambda _: asyncio.Event().wait(), **which)

    def lose_replies(self, **which):
        """Let the server carry the request out, then drop the connection."""

        async def act(request):
            await self.forward(request)

        self.inject(act, **which)

    def cut_replies(self, **which):
        """Drop the connection shortly before the end of the reply."""

        async def act(request):
            return (await self.forward(request))[:-10]

        self.inject(act, **which)

    def inject(self, act, *, kinds=KINDS, times=None, when=None):
        """`await act(request)` gives the bytes to send back, or None to drop the connection."""
        self._faults.append(_Fault(act, tuple(kinds), times, when))

    async def forward(self, request):
        """The server's whole reply."""
        reader, writer = await asyncio.open_connection("127.0.0.1", self._upstream)
        with contextlib.closing(writer):
            headers = request.headers | {"connection": "close"}
            headers.pop("expect", None)
            lines = [
                f"{request.method} {request.target} HTTP/1.1",
                *(f"{k}: {v}" for k, v in headers.items()),
            ]
            writer.write("\r\n".join([*lines, "", ""]).encode("latin-1") + request.body)
            return await reader.read()

    def _run(self, coroutine):
        asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _heal(self):
        self._faults.clear()
        self.latency = 0.0
        self._thawed.set()
        if self._server is None:
            self._server = await asyncio.start_server(self._serve, "127.0.0.1", self.port)

    async def _freeze(self):
        self._thawed.clear()

    async def _refuse(self):
        if self._server:
            self._server.close()
            self._server = None
        for task in self._connections:
            task.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    async def _serve(self, reader, writer):
        self._connections.add(asyncio.current_task())
        ended = (OSError, asyncio.IncompleteReadError, asyncio.CancelledError)
        with contextlib.closing(writer), contextlib.suppress(*ended):
            request = await _read_request(reader)
            self.counts[request.kind] += 1
            self.recent.append(Request(request.method, request.target, dict(request.headers), b""))
            await self._thawed.wait()
            await asyncio.sleep(self.latency)
            if answer := await self._choose(request)(request):
                # One request to a connection, so the end of a reply needs no parsing.
                status, _, rest = answer.partition(b"\r\n")
                writer.write(status + b"\r\nConnection: close\r\n" + rest)
                await writer.drain()
        self._connections.discard(asyncio.current_task())

    def _choose(self, request):
        for fault in self._faults:
            if request.kind in fault.kinds and fault.times != 0 and (not fault.when or fault.when(request)):
                fault.times = fault.times and fault.times - 1
                return fault.act
        return self.forward


async def _read_request(reader):
    first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").strip().split("\r\n")
    method, target, _ = first.split(" ")
    headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
    # Like some real proxies, this one answers no `Expect: 100-continue`.
    return Request(method, target, headers, await reader.readexactly(int(headers.get("content-length", 0))))
