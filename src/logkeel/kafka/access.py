"""Where a cluster is and how to log in to it. Plain values: importing this loads no client library."""

import ipaddress
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Literal

_SPELLING = re.compile(
    r"(?:\d+@)?(?:[A-Za-z][\w-]*://)?"  # a voter's id, a listener's name
    r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<host>[\w.-]+)):(?P<port>\d{1,5})"
    r"(?::[\w-]{22})?/?",  # the directory id in --initial-controllers
    re.ASCII,
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Address:
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_address(text: str) -> Address:
    """`host:port`, `[::1]:9092`, `PLAINTEXT://host:9092` or `1@host:9093`. Raises ValueError."""
    found = _SPELLING.fullmatch(text.strip())
    if not found and "@" in text.lstrip("0123456789 ").removeprefix("@"):
        raise ValueError("an address holds no user name or password; write host:port")
    if not found:
        raise ValueError(f"{text!r} is not an address; write host:port, or [::1]:9092 for IPv6")
    if not 0 < int(found["port"]) < 65536:
        raise ValueError(f"the port of {text!r} must be from 1 to 65535")
    if found["ipv6"]:
        try:
            ipaddress.IPv6Address(found["ipv6"])
        except ValueError:
            raise ValueError(f"{text!r} has brackets around something that is no IPv6 address") from None
    elif not all(0 < len(label) < 64 for label in found["host"].removesuffix(".").split(".")):
        raise ValueError(f"{text!r} has an empty or overlong part in its host name")
    return Address(host=found["ipv6"] or found["host"], port=int(found["port"]))


@dataclass(frozen=True, slots=True, kw_only=True)
class ClientCertificate:
    chain_pem: bytes = field(repr=False)
    key_pem: bytes = field(repr=False)
    subject: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Tls:
    authorities_pem: bytes | None = field(default=None, repr=False)  # None trusts the system's authorities
    certificate: ClientCertificate | None = None
    verify_hostname: bool = True


@dataclass(frozen=True, slots=True, kw_only=True)
class PasswordLogin:
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]
    username: str
    password: str = field(repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class OAuthLogin:
    """OAUTHBEARER with a token from the client credentials grant."""

    token_url: str
    client_id: str
    client_secret: str = field(repr=False)
    scope: str | None = None
    authorities_pem: bytes | None = field(default=None, repr=False)
    extensions: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class TokenLogin:
    """OAUTHBEARER with a token that something else obtains."""

    token: str = field(repr=False)
    extensions: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class MskLogin:
    """OAUTHBEARER with a token signed by AWS credentials."""

    region: str | None = None  # None takes it from the broker's name
    profile: str | None = None
    role_arn: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class KerberosLogin:
    """GSSAPI with a keytab, or else with the tickets that something else puts in a cache."""

    service: str = "kafka"
    principal: str | None = None  # None takes the keytab's first, or the cache's
    keytab: Path | None = None
    keytab_digest: str = field(default="", repr=False)  # tells the tickets of a replaced keytab apart
    ticket_cache: str | None = None


Login = PasswordLogin | OAuthLogin | TokenLogin | MskLogin | KerberosLogin


@dataclass(frozen=True, slots=True, kw_only=True)
class Security:
    tls: Tls | None = None
    login: Login | None = None
    section: str = "kafka"  # where these were set, for messages that say what to change


class Role(Enum):
    """A kind of listener. The value is the setting that lists its addresses."""

    BROKER = "kafka.bootstrap_servers"
    CONTROLLER = "kafka.bootstrap_controllers"


@dataclass(frozen=True, slots=True, kw_only=True)
class Endpoints:
    """Listeners of one kind.

    `security` is called in a thread for every new connection, and reads its files again: that is how
    rotated certificates and secrets take effect. It may raise ConfigError.
    """

    addresses: tuple[Address, ...]
    security: Callable[[], Security] = field(default=Security, repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class KafkaAccess:
    brokers: Endpoints | None = None
    controllers: Endpoints | None = None
    client_id: str = "logkeel"
    connect_timeout: float = 10.0
    request_timeout: float = 30.0
