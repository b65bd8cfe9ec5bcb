"""Logging in.

aiokafka's own exchange takes a rejected bearer token for a success, drops the session's lifetime, and
logs passwords at debug level. So the exchange is made here, and only SCRAM's arithmetic is aiokafka's.
"""

import re
import time

from kio.schema.errors import ErrorCode
from kio.schema.sasl_authenticate.v1 import SaslAuthenticateRequest, SaslAuthenticateResponse
from kio.schema.sasl_handshake.v1 import SaslHandshakeRequest, SaslHandshakeResponse

from logkeel.kafka.access import KerberosLogin, PasswordLogin, TokenLogin
from logkeel.kafka.errors import ConnectionLost, ConnectionRejected, printable
from logkeel.kafka.wire.aiokafka_adapter import Scram
from logkeel.kafka.wire.connection import Connection
from logkeel.kafka.wire.kerberos import Kerberos
from logkeel.kafka.wire.tokens import subject_of

# The server drops a connection at its first request after the session's end. Leave before that.
_USABLE_SHARE_OF_SESSION = 0.8


async def offered_mechanisms(connection: Connection) -> str | None:
    """The listener's mechanisms, or None if it takes no login. This uses up the connection."""
    if not connection.serves(SaslHandshakeRequest.__api_key__, 1):
        return None
    reply = await connection.send(SaslHandshakeRequest(mechanism=""), SaslHandshakeResponse)
    return printable(", ".join(reply.mechanisms)) or None


async def log_in(
    connection: Connection, login: PasswordLogin | TokenLogin | KerberosLogin, section: str
) -> str | None:
    """Returns the user's name, as Kafka's default rules make it."""
    if isinstance(login, KerberosLogin):
        await _choose(connection, "GSSAPI", section)
        return await _present_ticket(connection, login, section)
    if isinstance(login, TokenLogin):
        await _choose(connection, "OAUTHBEARER", section)
        await _present_token(connection, login, section)
        return subject_of(login.token)
    await _choose(connection, login.mechanism, section)
    rejection = (
        f"{connection.address} rejected the {login.mechanism} login of user {login.username!r}; check "
        f"{section}.sasl.username and the password, and that the user has credentials for this mechanism"
    )
    if login.mechanism == "PLAIN":
        await _step(connection, f"\0{login.username}\0{login.password}".encode(), rejection)
    else:
        await _prove_password(connection, login, rejection)
    return login.username


async def _choose(connection: Connection, mechanism: str, section: str) -> None:
    reply = await connection.send(SaslHandshakeRequest(mechanism=mechanism), SaslHandshakeResponse)
    if reply.error_code != ErrorCode.none and not reply.mechanisms:
        raise ConnectionRejected(
            f"{connection.address} takes no SASL login; set {section}.security_protocol to SSL or "
            "PLAINTEXT, or give the port of a SASL listener"
        )
    if reply.error_code != ErrorCode.none:
        raise ConnectionRejected(
            f"{connection.address} does not offer {mechanism}; set {section}.sasl.mechanism to one of: "
            f"{printable(', '.join(reply.mechanisms))}"
        )


async def _present_ticket(connection: Connection, login: KerberosLogin, section: str) -> str:
    kerberos = Kerberos(login, connection.address, section)
    message = await kerberos.start()
    rejection = (
        f"{connection.address} rejected the Kerberos ticket of {kerberos.principal}; check that the broker's "
        "keytab holds its current key, its sasl.kerberos.principal.to.local.rules, and both clocks"
    )
    try:
        while not kerberos.established:
            message = kerberos.answer(await _step(connection, message, rejection))
        offer = await _step(connection, message, rejection)
        await _step(connection, kerberos.conclude(offer), rejection)
    except (ConnectionRejected, ConnectionLost):
        await kerberos.forget_tickets()
        raise
    return re.split("[/@]", kerberos.principal or "")[0]


async def _present_token(connection: Connection, login: TokenLogin, section: str) -> None:
    pairs = "".join(
        f"{key}={value}\x01" for key, value in (("auth", f"Bearer {login.token}"), *login.extensions)
    )
    rejection = (
        f"{connection.address} rejected the OAUTHBEARER token; check that the listener accepts the issuer, "
        f"audience and scope of the token that {section}.sasl gives, and that it has not expired"
    )
    # RFC 7628: a success is empty, and a failure is a challenge that holds the reason.
    challenge = await _step(connection, f"n,,\x01{pairs}\x01".encode(), rejection)
    if b'"status"' in challenge:  # MSK describes the session here, after a success
        raise ConnectionRejected(f"{rejection} ({printable(challenge.decode(errors='replace'))})")


async def _prove_password(connection: Connection, login: PasswordLogin, rejection: str) -> None:
    scram = Scram(login)
    challenge = None
    try:
        while message := await scram.answer(challenge):
            challenge = await _step(connection, message, rejection)
    except (KeyError, ValueError) as error:
        raise ConnectionRejected(
            f"{connection.address} could not prove that it knows the password of {login.username!r}; "
            "check that this address is your Kafka"
        ) from error


async def _step(connection: Connection, message: bytes, rejection: str) -> bytes:
    reply = await connection.send(
        SaslAuthenticateRequest(auth_bytes=message), SaslAuthenticateResponse, or_versions=(2, 0)
    )
    if reply.error_code != ErrorCode.none:
        raise ConnectionRejected(f"{rejection} ({printable(reply.error_message or reply.error_code.name)})")
    if (lifetime := reply.session_lifetime.total_seconds()) > 0:
        connection.expires_at = time.monotonic() + lifetime * _USABLE_SHARE_OF_SESSION
    return reply.auth_bytes
