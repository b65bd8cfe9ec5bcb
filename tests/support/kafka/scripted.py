"""A server that speaks Kafka's framing and answers as a test tells it: for faults and for older servers."""

import asyncio
import inspect
import io
import struct

from kio.index import load_request_schema
from kio.schema.api_versions.v0.response import ApiVersion, ApiVersionsResponse
from kio.schema.errors import ErrorCode
from kio.serial import entity_reader, entity_writer

from logkeel.kafka.access import Address, Endpoints, Security

PRODUCE, FETCH, METADATA, SASL_HANDSHAKE, API_VERSIONS = 0, 1, 3, 17, 18
SASL_AUTHENTICATE, VOTE, DESCRIBE_QUORUM = 36, 52, 55
BROKER_APIS = {PRODUCE: (3, 9), FETCH: (4, 13), METADATA: (0, 12), DESCRIBE_QUORUM: (0, 2)}
CONTROLLER_APIS = {VOTE: (0, 1), DESCRIBE_QUORUM: (0, 2)}
HANG_UP = object()


def to_bytes(entity):
    buffer = io.BytesIO()
    entity_writer(type(entity))(buffer, entity)
    return buffer.getvalue()


def endpoints(*servers, security=Security):
    return Endpoints(addresses=tuple(server.address for server in servers), security=security)


async def never(request):
    await asyncio.Event().wait()


class ScriptedKafka:
    """`answer(request)` gives a kio reply, its bytes, or HANG_UP. It may be a coroutine function."""

    def __init__(self, answer, apis=BROKER_APIS):
        self.answer = answer
        self.apis = apis
        self.requests = []
        self.connections = 0
        self._sessions = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.address = Address(host="127.0.0.1", port=self._server.sockets[0].getsockname()[1])
        return self

    async def __aexit__(self, *_):
        await self.stop()

    async def stop(self):
        self._server.close()
        for session in self._sessions:
            session.cancel()
        await asyncio.gather(*self._sessions)

    async def _serve(self, reader, writer):
        self.connections += 1
        self._sessions.add(asyncio.current_task())
        try:
            while True:
                frame = await reader.readexactly(int.from_bytes(await reader.readexactly(4)))
                if (reply := await self._reply(frame)) is HANG_UP:
                    break
                writer.write(len(reply).to_bytes(4) + reply)
        except (EOFError, OSError, asyncio.CancelledError):
            pass
        finally:
            writer.close()

    async def _reply(self, frame):
        api_key, version = struct.unpack_from(">hh", frame)
        if api_key == API_VERSIONS:
            apis = (ApiVersion(api_key=k, min_version=a, max_version=b) for k, (a, b) in self.apis.items())
            return frame[4:8] + to_bytes(ApiVersionsResponse(error_code=ErrorCode.none, api_keys=tuple(apis)))
        schema = load_request_schema(api_key, version)
        request, _ = entity_reader(schema)(frame, entity_reader(schema.__header_schema__)(frame, 0)[1])
        self.requests.append(request)
        reply = self.answer(request)
        reply = await reply if inspect.isawaitable(reply) else reply
        if reply is HANG_UP:
            return reply
        header = frame[4:8] + (b"\0" if schema.__flexible__ else b"")
        return header + (reply if isinstance(reply, bytes) else to_bytes(reply))
