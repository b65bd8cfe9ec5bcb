"""The client's side of SASL's GSSAPI mechanism (RFC 4752), through the system's Kerberos library.

With a keytab, the library gets tickets itself and replaces them at half of their life. They are kept in this
process's memory, so no `kinit` runs and the user's own ticket cache stays as it is.
"""

import asyncio
import contextlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from logkeel.errors import SourceError, SourceUnavailable
from logkeel.kafka.access import Address, KerberosLogin
from logkeel.kafka.errors import ConnectionRejected, printable

T = TypeVar("T")

_NO_SECURITY_LAYER = b"\x01\0\0\0"
_UNKNOWN_SERVICE, _KDC_UNREACHABLE, _NO_CACHE = 0x96C73A07, 0x96C73A9C, 0x96C73AC3  # the library's codes

# A call waits for a silent KDC whatever logkeel's deadline is. It must not take the threads that store data.
_THREAD = ThreadPoolExecutor(1, "kerberos")


class Kerberos:
    """One login. Every method raises SourceUnavailable, or ConnectionRejected with the fix."""

    def __init__(self, login: KerberosLogin, address: Address, section: str) -> None:
        self.principal = login.principal
        self._login = login
        self._address = address
        self._section = section
        self._context: Any = None

    @property
    def established(self) -> bool:
        return bool(self._context.complete)

    async def start(self) -> bytes:
        return await _in_thread(self._start)

    def answer(self, challenge: bytes) -> bytes:
        try:
            return self._context.step(challenge) or b""
        except _gssapi().exceptions.GSSError as error:
            raise self._unproven(error) from error

    def conclude(self, offer: bytes) -> bytes:
        """Declines the protection that Kerberos could add to later messages, as Kafka expects."""
        try:
            self._context.unwrap(offer)
            return bytes(self._context.wrap(_NO_SECURITY_LAYER, False).message)
        except _gssapi().exceptions.GSSError as error:
            raise self._unproven(error) from error

    async def forget_tickets(self) -> None:
        """Once a broker's key has changed, the ticket for it is of no use, however long it has left."""
        if self._login.keytab:
            await _in_thread(self._overwrite_cache)

    def _start(self) -> bytes:
        gssapi, service, host = _gssapi(), self._login.service, self._address.host
        try:
            credentials = self._credentials("in-use")
            self.principal = str(credentials.name)
        except gssapi.exceptions.GSSError as error:
            raise self._no_ticket(error) from error
        # The first name follows krb5.conf, which by default has it replaced by what DNS says. Java does not.
        names = [
            gssapi.Name(f"{service}@{host}", gssapi.NameType.hostbased_service),
            gssapi.Name(f"{service}/{host.lower()}", gssapi.NameType.kerberos_principal),
        ]
        needs = gssapi.RequirementFlag
        flags = needs.mutual_authentication | needs.out_of_sequence_detection | needs.integrity
        failures = []
        for name in names:
            self._context = gssapi.SecurityContext(
                name=name, creds=credentials, usage="initiate", mech=gssapi.MechType.kerberos, flags=flags
            )
            self._context.__DEFER_STEP_ERRORS__ = False
            try:
                return bytes(self._context.step())
            except gssapi.exceptions.GSSError as error:
                if error.min_code != _UNKNOWN_SERVICE:
                    raise self._no_ticket(error) from error
                failures.append(error)
        raise ConnectionRejected(
            f"the KDC has no ticket for {self._address} ({_reason(failures[0])}); check "
            f"{self._section}.sasl.service_name, and connect by the host name in the broker's principal"
        )

    def _credentials(self, cache: str) -> Any:
        gssapi, login = _gssapi(), self._login
        store = {"ccache": login.ticket_cache} if login.ticket_cache else None
        if login.keytab:
            store = {"client_keytab": f"FILE:{login.keytab}", "ccache": self._memory(cache)}
        name = gssapi.Name(login.principal, gssapi.NameType.kerberos_principal) if login.principal else None
        return gssapi.Credentials(name=name, usage="initiate", mechs=[gssapi.MechType.kerberos], store=store)

    def _memory(self, cache: str) -> str:
        """Such a cache is never freed, so its name depends on nothing but the login."""
        return f"MEMORY:logkeel-{cache}-{self._login.keytab_digest}-{self._login.principal}"

    def _overwrite_cache(self) -> None:
        """GSSAPI cannot empty a cache, but it can copy over it one that was never used for a broker."""
        gssapi = _gssapi()
        with contextlib.suppress(gssapi.exceptions.GSSError):  # the next login reports what is wrong
            self._credentials("spare").store(
                {"ccache": self._memory("in-use")}, "initiate", gssapi.MechType.kerberos, overwrite=True
            )

    def _no_ticket(self, error: Any) -> SourceError:
        problem = f"cannot get a Kerberos ticket for {self._address} ({_reason(error)})"
        if error.min_code == _KDC_UNREACHABLE:
            return SourceUnavailable(f"{problem}; check the KDC, and its address in krb5.conf")
        if self._login.keytab and error.min_code == _NO_CACHE:  # the library passed over the keytab
            return ConnectionRejected(
                f"{self._login.keytab} has no key of {self.principal or 'any principal'}; set "
                f"{self._section}.sasl.principal to one that `klist -k` shows in it"
            )
        if self._login.keytab:
            return ConnectionRejected(
                f"{problem}; check that {self._login.keytab} holds the current key of "
                f"{self._section}.sasl.principal, the realm in krb5.conf, and this machine's clock"
            )
        return ConnectionRejected(f"{problem}; set {self._section}.sasl.keytab_file, or run kinit")

    def _unproven(self, error: Any) -> SourceError:
        return ConnectionRejected(
            f"{self._address} could not prove that it is the Kerberos service {self._login.service} "
            f"({_reason(error)}); check that this address is your Kafka"
        )


async def _in_thread(call: Callable[[], T]) -> T:
    return await asyncio.get_running_loop().run_in_executor(_THREAD, call)


def _reason(error: Any) -> str:
    lines = error.get_all_statuses(error.min_code, False) if error.min_code else [str(error)]
    return printable(" ".join(lines))


def _gssapi() -> Any:
    try:
        import gssapi
    except ImportError as error:
        raise ConnectionRejected(
            f"GSSAPI needs logkeel's extra `kerberos` and the system's Kerberos library ({error}); "
            "in logkeel's source folder, run: pip install '.[kerberos]'"
        ) from None
    return gssapi
