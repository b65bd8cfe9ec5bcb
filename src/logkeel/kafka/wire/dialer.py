"""Opening connections, and saying what to fix when that fails."""

import asyncio
import functools
import os
import socket
import ssl
import struct

from aiokafka.errors import KafkaError

from logkeel.errors import ConfigError, SourceDenied, SourceError, SourceUnavailable
from logkeel.kafka.access import (
    Address,
    KafkaAccess,
    Login,
    MskLogin,
    OAuthLogin,
    Role,
    Security,
    Tls,
)
from logkeel.kafka.errors import ConnectionRejected
from logkeel.kafka.wire import sasl
from logkeel.kafka.wire.aiokafka_adapter import open_stream
from logkeel.kafka.wire.connection import Connection
from logkeel.kafka.wire.tls import tls_context
from logkeel.kafka.wire.tokens import Tokens

_PRODUCE, _VOTE = 0, 52  # only brokers serve the one, and only controllers the other
_WRONG_NAME = (62, 64)  # OpenSSL's codes for a host name and an IP address that do not match
_OUT_OF_DATE = (9, 10)
_TLS_ALERT, _HTTP = b"\x15\x03", b"HT"
_DIAL_ERRORS = (OSError, KafkaError, UnicodeError, RuntimeError, struct.error)


class Dialer:
    """Connects to listeners of one role, with the certificates and secrets that are current."""

    def __init__(self, access: KafkaAccess, role: Role) -> None:
        endpoints = access.brokers if role is Role.BROKER else access.controllers
        if endpoints is None or not endpoints.addresses:
            raise ConfigError(f"{role.value} is not set; give the host:port of a {role.name.lower()}")
        self.addresses = endpoints.addresses
        self._access = access
        self._role = role
        self._security = endpoints.security
        self._context: tuple[Tls, ssl.SSLContext] | None = None
        self._tokens = Tokens()

    async def connect(self, address: Address) -> Connection:
        """A connection that is logged in. Raises SourceUnavailable, or SourceDenied with the fix."""
        try:
            async with asyncio.timeout(self._access.connect_timeout):
                return await self._connect(address)
        except TimeoutError:
            limit = self._access.connect_timeout
            raise SourceUnavailable(f"connecting to {address} took more than {limit:g} s") from None
        except ConfigError as error:  # a file that was sound at the start: it may be in mid-rotation
            raise ConnectionRejected(str(error)) from error

    async def _connect(self, address: Address) -> Connection:
        security, context = await asyncio.to_thread(self._load)
        try:
            connection = await self._open(address, context)
        except _DIAL_ERRORS as error:
            raise await self._explain(error, address, security) from error
        try:
            self._check_role(connection)
            if security.tls and security.tls.certificate:
                connection.principal = f"User:{security.tls.certificate.subject}"
            if security.login:
                await self._log_in(connection, security.login, security.section)
            else:
                connection.explain_hangup = functools.partial(self._wants_login, address, security, context)
        except BaseException:
            connection.close()
            raise
        return connection

    def _load(self) -> tuple[Security, ssl.SSLContext | None]:
        security, known = self._security(), self._context
        if security.tls is None:
            return security, None
        if known is None or known[0] != security.tls:
            known = self._context = security.tls, tls_context(security.tls)
        return security, known[1]

    async def _open(self, address: Address, context: ssl.SSLContext | None) -> Connection:
        timeout = self._access.connect_timeout * 2  # ours must end first
        stream = await open_stream(address, context, self._access.client_id, timeout)
        return Connection(stream, address, request_timeout=self._access.request_timeout)

    def _check_role(self, connection: Connection) -> None:
        if self._role is Role.BROKER and not connection.serves(_PRODUCE):
            found = Role.CONTROLLER
        elif self._role is Role.CONTROLLER and not connection.serves(_VOTE):
            found = Role.BROKER
        else:
            return
        raise ConnectionRejected(
            f"{connection.address} is a {found.name.lower()} listener; move it from {self._role.value} to "
            f"{found.value}, or give the port of a {self._role.name.lower()} listener"
        )

    async def _log_in(self, connection: Connection, login: Login, section: str) -> None:
        if isinstance(login, OAuthLogin | MskLogin):
            login = await self._tokens.get(login, connection.address, section)
        try:
            name = await sasl.log_in(connection, login, section)
        except ConnectionRejected:
            self._tokens.forget()
            raise
        connection.principal = f"User:{name or 'NAME'}"

    async def _wants_login(
        self, address: Address, security: Security, context: ssl.SSLContext | None
    ) -> SourceError | None:
        """A SASL listener lists its versions to anyone, and hangs up on the next request without a word."""
        try:
            async with asyncio.timeout(self._access.connect_timeout):
                probe = await self._open(address, context)
                try:
                    mechanisms = await sasl.offered_mechanisms(probe)
                finally:
                    probe.close()
        except (*_DIAL_ERRORS, SourceError):
            return None
        if mechanisms is None:
            return None
        return ConnectionRejected(
            f"{address} wants a SASL login; set {security.section}.security_protocol to "
            f"{'SASL_SSL' if context else 'SASL_PLAINTEXT'}, and credentials in {security.section}.sasl "
            f"for one of: {mechanisms}"
        )

    async def _speaks_plaintext(self, address: Address) -> bool:
        try:
            (await self._open(address, None)).close()  # asks for versions, and sends no secret
        except _DIAL_ERRORS:
            return False
        return True

    async def _explain(self, error: BaseException, address: Address, security: Security) -> SourceError:
        section, sasl_prefix = security.section, "SASL_" if security.login else ""
        # aiokafka wraps what goes wrong once the socket, and TLS, are up.
        was_up = isinstance(error, KafkaError)
        cause = error.__cause__ if was_up else error
        if isinstance(cause, ssl.SSLCertVerificationError):
            return _untrusted(cause, address, section)
        if isinstance(cause, socket.gaierror | UnicodeError):
            return SourceUnavailable(f"cannot resolve {address.host!r}; {self._check_address(address)}")
        if security.tls:
            if isinstance(cause, ssl.SSLError) and "ALERT" in str(cause):
                return _alerted(str(cause), address, security)
            if was_up:
                return SourceUnavailable(
                    f"{address} hung up after the TLS handshake; unless it is shutting down, "
                    f"{_certificate_advice(security)}"
                )
            if isinstance(cause, ssl.SSLError | ConnectionResetError | BrokenPipeError):
                if await self._speaks_plaintext(address):
                    return ConnectionRejected(
                        f"{address} does not speak TLS; set {section}.security_protocol to "
                        f"{sasl_prefix}PLAINTEXT, or give the port of a TLS listener"
                    )
                return SourceUnavailable(f"{address} broke off the TLS handshake; is it a Kafka listener?")
        # What is not a Kafka frame has its first bytes taken for a length.
        length = cause.expected if isinstance(cause, asyncio.IncompleteReadError) else None
        start = (length or 0).to_bytes(4, "big")[:2]
        if start == _TLS_ALERT:
            return ConnectionRejected(
                f"{address} expects TLS; set {section}.security_protocol to {sasl_prefix}SSL"
            )
        if start == _HTTP:
            return ConnectionRejected(
                f"{address} speaks HTTP, not Kafka's protocol; {self._check_address(address)}"
            )
        if isinstance(error, OSError):
            reason = os.strerror(error.errno) if error.errno else str(error)
            return SourceUnavailable(
                f"cannot connect to {address} ({reason}); {self._check_address(address)}"
            )
        return SourceUnavailable(
            f"{address} hung up without an answer; unless it is starting or stopping, check that it is a "
            f"Kafka listener and whether it needs TLS ({section}.security_protocol)"
        )

    def _check_address(self, address: Address) -> str:
        if address in self.addresses:
            return f"check {self._role.value} and that Kafka is running"
        return "the cluster named this address, so check that the node is up, and its advertised.listeners"


def _untrusted(error: ssl.SSLCertVerificationError, address: Address, section: str) -> SourceDenied:
    if error.verify_code in _WRONG_NAME:
        return ConnectionRejected(
            f"the certificate of {address} is not made out to {address.host}; connect by a name that it "
            f"lists, or set {section}.tls.verify_hostname to false"
        )
    if error.verify_code in _OUT_OF_DATE:
        fix = "renew it, or correct this machine's clock"
    else:
        fix = f"set {section}.tls.ca_file to the authority that signed it"
    return ConnectionRejected(f"the certificate of {address} is not trusted ({error.verify_message}); {fix}")


def _alerted(alert: str, address: Address, security: Security) -> SourceDenied:
    if "PROTOCOL_VERSION" in alert:
        return ConnectionRejected(f"{address} offers no TLS 1.2 or newer; enable it on the listener")
    return ConnectionRejected(f"{address} refused the TLS handshake; {_certificate_advice(security)}")


def _certificate_advice(security: Security) -> str:
    if security.tls and security.tls.certificate:
        return (
            f"check that the client certificate {security.tls.certificate.subject} has not expired and that "
            "the listener's truststore holds its authority"
        )
    return f"it probably wants a client certificate: set {security.section}.tls.cert_file and key_file"
