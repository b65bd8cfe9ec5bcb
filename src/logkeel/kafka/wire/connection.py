"""One connection to a Kafka listener: kio's messages over a `Stream`. `Dialer` opens these."""

import asyncio
import functools
import math
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeVar, cast

from aiokafka.errors import KafkaError
from kio.schema.errors import ErrorCode
from kio.static.protocol import Payload

from logkeel.errors import MalformedData, SourceError, SourceUnavailable, UnsupportedVersion
from logkeel.kafka.access import Address
from logkeel.kafka.errors import Acl, ConnectionLost, error_for
from logkeel.kafka.wire import codec
from logkeel.kafka.wire.aiokafka_adapter import Stream
from logkeel.kafka.wire.codec import EncodedRequest

R = TypeVar("R", bound=Payload)
T = TypeVar("T")


class Connection:
    """Requests may overlap, but the server answers in order: a long poll holds up those behind it."""

    def __init__(self, stream: Stream, address: Address, *, request_timeout: float) -> None:
        self.address = address
        self.principal = "User:ANONYMOUS"  # as far as the client can tell
        self.expires_at = math.inf  # on the monotonic clock; a SASL session cannot be renewed
        # Asked why the server hung up on the very first request.
        self.explain_hangup: Callable[[], Awaitable[SourceError | None]] | None = None
        self._stream = stream
        self._versions = stream.versions
        self._request_timeout = request_timeout
        self._waiting = 0

    @property
    def usable(self) -> bool:
        return self._stream.connected() and time.monotonic() < self.expires_at

    @property
    def busy(self) -> bool:
        return self._waiting > 0

    def serves(self, api_key: int, version: int | None = None) -> bool:
        if api_key not in self._versions:
            return False
        lowest, highest = self._versions[api_key]
        return version is None or lowest <= version <= highest

    def version(self, request: type[Payload], offered: Iterable[int]) -> int:
        """The first of `offered` that the server serves. List the lowest sufficient version first.

        `request` is the request's class in any version.
        """
        offered = list(offered)
        for version in offered:
            if self.serves(request.__api_key__, version):
                return version
        name = request.__name__.removesuffix("Request")
        if not self.serves(request.__api_key__):
            raise UnsupportedVersion(f"{self.address} does not serve {name} requests")
        lowest, highest = self._versions[request.__api_key__]
        raise UnsupportedVersion(
            f"{self.address} serves {name} v{lowest} to v{highest}, and logkeel needs one of "
            f"v{min(offered)} to v{max(offered)}; upgrade {'it' if highest < min(offered) else 'logkeel'}"
        )

    async def send(
        self,
        request: Payload | EncodedRequest,
        reply: type[R],
        *,
        timeout: float | None = None,
        or_versions: Iterable[int] = (),
    ) -> R:
        """Send a request and decode its reply. The reply's error codes are left to `check`.

        If the server lacks the request's version, the first of `or_versions` that it serves is spoken, and
        both messages are converted by field name. A request is never sent with a field's value dropped.
        After `timeout` seconds the connection closes and SourceUnavailable is raised.
        """
        if isinstance(request, EncodedRequest):
            self.version(request.schema, [request.schema.__version__])
            return self._decode(reply, await self._exchange(request, timeout))
        version = self.version(type(request), [request.__version__, *or_versions])
        if version == request.__version__:
            return self._decode(reply, await self._exchange(codec.encode_request(request), timeout))
        spoken = codec.recast(request, codec.schema_in(version, type(request)), lossless=True)
        data = await self._exchange(codec.encode_request(spoken), timeout)
        return codec.recast(self._decode(codec.schema_in(version, reply), data), reply, lossless=False)

    async def send_for_bytes(self, request: Payload) -> bytes:
        """The reply as it came, with its header, for one that is too large to decode whole."""
        self.version(type(request), [request.__version__])
        return bytes(await self._exchange(codec.encode_request(request), None))

    async def send_and_read(self, request: EncodedRequest, read: Callable[[memoryview], T]) -> T:
        """For a reply with a reader of its own, which gets the header too and raises `MalformedData`."""
        self.version(request.schema, [request.schema.__version__])
        data = await self._exchange(request, None)
        try:
            return read(data)
        except MalformedData as error:
            self.close()
            raise SourceUnavailable(f"{self.address} sent a reply that cannot be read: {error}") from error

    def check(
        self, code: ErrorCode, action: str, *, needs: Acl | None = None, detail: str | None = None
    ) -> None:
        """Raise the error for a reply's code, if any. `action` completes "cannot ..."."""
        if code != ErrorCode.none:
            action = f"{action} at {self.address}"
            raise error_for(code, action, principal=self.principal, needs=needs, detail=detail)

    def close(self) -> None:
        self._stream.close()

    async def _exchange(self, request: EncodedRequest, timeout: float | None) -> memoryview:
        name = request.schema.__name__.removesuffix("Request")
        timeout = self._request_timeout if timeout is None else timeout
        self._waiting += 1
        try:
            async with asyncio.timeout(timeout) as deadline:
                reply = await self._stream.send(functools.partial(_frame, request))
        except asyncio.CancelledError:
            if self._waiting == 1:  # the abandoned request would hold up the next one
                self.close()
            raise
        except (KafkaError, OSError, RuntimeError) as error:  # uvloop's closed transports raise RuntimeError
            self.close()
            if deadline.expired():
                raise SourceUnavailable(f"{self.address} did not answer {name} in {timeout:g} s") from None
            explain, self.explain_hangup = self.explain_hangup, None
            reason = await explain() if explain else None
            raise reason or ConnectionLost(f"{self.address} closed the connection during {name}") from error
        finally:
            self._waiting -= 1
        self.explain_hangup = None
        return reply

    def _decode(self, schema: type[R], data: memoryview) -> R:
        header: Any = schema.__header_schema__
        try:
            return codec.decode(schema, data, codec.decode(header, data)[1])[0]
        except MalformedData as error:
            self.close()
            raise SourceUnavailable(f"{self.address} sent a reply that cannot be read: {error}") from error


def _frame(request: EncodedRequest, correlation_id: int, client_id: str) -> list[bytes | memoryview]:
    schema = cast(Any, request.schema)
    header = schema.__header_schema__(
        request_api_key=schema.__api_key__,
        request_api_version=schema.__version__,
        correlation_id=correlation_id,
        client_id=client_id,
    )
    head = codec.encode(header) + request.pieces[0]
    rest = [piece for piece in request.pieces[1:] if piece]
    return [(len(head) + sum(map(len, rest))).to_bytes(4, "big") + head, *rest]
