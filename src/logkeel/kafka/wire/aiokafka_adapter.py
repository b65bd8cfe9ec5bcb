"""All that logkeel uses of aiokafka's private and undocumented names. A test checks each on an upgrade.

aiokafka dials, asks for versions, and fails what is waiting when the connection ends. Messages pass it by,
since it would copy a batch twice on the way out and three times on the way in.
"""

import asyncio
import ssl
from collections.abc import Callable
from typing import Any

from aiokafka.conn import ScramAuthenticator, create_conn
from aiokafka.errors import KafkaConnectionError

from logkeel.kafka.access import Address, PasswordLogin
from logkeel.kafka.wire.frames import Frames


class Stream:
    """Sends frames, and matches replies to them by correlation id."""

    def __init__(self, conn: Any) -> None:
        self._conn = conn
        self.versions: dict[int, tuple[int, int]] = dict(conn._versions)
        transport = conn._writer.transport
        transport.set_protocol(Frames(transport, self._receive))

    def connected(self) -> bool:
        return bool(self._conn.connected())

    def send(self, encode: Callable[[int, str], list[bytes | memoryview]]) -> asyncio.Future[memoryview]:
        """`encode` makes a frame's pieces from its correlation id and the client id."""
        conn = self._conn
        if conn._writer is None:
            raise KafkaConnectionError
        number = conn._next_correlation_id()
        conn._writer.writelines(encode(number, conn._client_id))
        reply = asyncio.get_running_loop().create_future()
        conn._requests.append((number, None, reply))
        return reply

    def close(self) -> None:
        """Close at once. An orderly TLS shutdown would wait for a frozen peer."""
        writer = self._conn._writer
        self._conn.close()
        if writer is not None:
            writer.transport.abort()

    def _receive(self, frame: memoryview) -> None:
        waiting = self._conn._requests
        if not waiting or waiting[0][0] != int.from_bytes(frame[:4], "big"):
            self.close()
        elif not (reply := waiting.popleft()[2]).done():
            reply.set_result(frame)


async def open_stream(
    address: Address, context: ssl.SSLContext | None, client_id: str, timeout: float
) -> Stream:
    conn = await create_conn(
        address.host,
        address.port,
        client_id=client_id,
        request_timeout_ms=timeout * 1000,
        ssl_context=context,
        security_protocol="SSL" if context else "PLAINTEXT",
    )
    return Stream(conn)


class Scram:
    def __init__(self, login: PasswordLogin) -> None:
        self._authenticator = ScramAuthenticator(
            loop=asyncio.get_running_loop(),
            sasl_plain_username=login.username,
            sasl_plain_password=login.password,
            sasl_mechanism=login.mechanism,
        )

    async def answer(self, challenge: bytes | None) -> bytes | None:
        """None once the server has proved itself. Raises KeyError or ValueError if it cannot."""
        step = await self._authenticator.step(challenge)
        return step[0] if step else None
