"""What logkeel relies on in aiokafka. After an upgrade, the test that fails is named for what changed."""

import asyncio
import collections
import inspect
import re
from pathlib import Path

import pytest
from aiokafka import conn as internals

import logkeel
from tests.support.kafka.scripted import BROKER_APIS, ScriptedKafka, never

SOURCE = Path(logkeel.__file__).parent
ADAPTER = SOURCE / "kafka" / "wire" / "aiokafka_adapter.py"
PRIVATE = {
    "_client_id": lambda value: value == "me",
    "_next_correlation_id": lambda value: value() + 1 == value(),
    "_requests": lambda value: isinstance(value, collections.deque) and not value,
    "_versions": lambda value: BROKER_APIS.items() <= value.items(),
    "_writer": lambda value: isinstance(value, asyncio.StreamWriter),
}
PARAMETERS = {
    "create_conn": {"host", "port"},
    "AIOKafkaConnection": {"client_id", "request_timeout_ms", "ssl_context", "security_protocol"},
    "ScramAuthenticator": {"loop", "sasl_plain_username", "sasl_plain_password", "sasl_mechanism"},
}


@pytest.fixture
async def conn():
    async with ScriptedKafka(never, BROKER_APIS) as server:
        opened = await internals.create_conn(server.address.host, server.address.port, client_id="me")
        yield opened
        opened.close()


@pytest.mark.parametrize("name", PRIVATE)
async def test_a_connection_still_has(conn, name):
    assert PRIVATE[name](getattr(conn, name))


@pytest.mark.parametrize("name", PARAMETERS)
def test_the_parameters_are_still_those_of(name):
    assert PARAMETERS[name] <= set(inspect.signature(getattr(internals, name)).parameters)


async def test_close_still_fails_the_futures_in_requests_and_drops_the_writer(conn):
    reply = asyncio.get_running_loop().create_future()
    conn._requests.append((1, None, reply))
    conn.close()
    assert type(reply.exception()).__name__ == "KafkaConnectionError"
    assert (conn._writer, conn.connected()) == (None, False)


async def test_scram_step_still_returns_the_message_first():
    scram = internals.ScramAuthenticator(
        loop=asyncio.get_running_loop(),
        sasl_plain_username="me",
        sasl_plain_password="secret",
        sasl_mechanism="SCRAM-SHA-256",
    )
    assert (await scram.step(None))[0].startswith(b"n,,n=me,r=")


def test_every_private_name_that_the_adapter_uses_is_checked_here():
    assert set(re.findall(r"conn\.(_\w+)", ADAPTER.read_text())) == set(PRIVATE)


def test_only_the_adapter_imports_aiokafkas_internals():
    internal = re.compile(r"^\s*(?:from|import) aiokafka(?!\.errors |\.partitioner )", re.MULTILINE)
    assert [path for path in SOURCE.rglob("*.py") if internal.search(path.read_text())] == [ADAPTER]
