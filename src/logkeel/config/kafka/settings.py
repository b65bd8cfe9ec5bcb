"""The `kafka` section: addresses, TLS and logins."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, model_validator

from logkeel.config.values import PositiveDuration, Section, split_list
from logkeel.kafka.access import parse_address


def _split_addresses(value: object) -> object:
    # YAML reads a bare port as a number.
    items = split_list(() if value is None else str(value) if isinstance(value, int) else value)
    if isinstance(items, tuple) and all(isinstance(item, str) for item in items):
        return tuple(part for item in items for part in item.split())
    return items


def _addresses(items: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(str(parse_address(item)) for item in items))


def _protocol(value: object) -> object:
    return value.strip().upper().replace("-", "_") if isinstance(value, str) else value


def _mechanism(value: object) -> object:
    if not isinstance(value, str):
        return value
    name = value.strip().upper().replace("_", "-")
    return "AWS_MSK_IAM" if name == "AWS-MSK-IAM" else name


def _token_url(url: str) -> str:
    if not re.fullmatch(r"https?://[^\s/@]+(/\S*)?", url):
        raise ValueError("expected an https:// URL with no user name or password in it")
    return url


def _pairs(value: object) -> object:
    """`name=value,name=value`, for an environment variable: its own name cannot keep a name's case."""
    if not isinstance(value, str):
        return value
    pairs = [item.partition("=") for item in value.split(",")]
    if not all(equals for _, equals, _ in pairs):
        raise ValueError("expected names with their values, or name=value,name=value")
    return {name.strip(): text.strip() for name, _, text in pairs}


def _extensions(pairs: dict[str, str]) -> dict[str, str]:
    for key, value in pairs.items():
        if not re.fullmatch(r"[A-Za-z]+", key) or key == "auth" or not re.fullmatch(r"[ -~]+", value):
            raise ValueError(f"{key!r} needs a name of letters other than 'auth', and a value in ASCII")
    return pairs


Addresses = Annotated[tuple[str, ...], BeforeValidator(_split_addresses), AfterValidator(_addresses)]
SecurityProtocol = Annotated[
    Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"], BeforeValidator(_protocol)
]
Mechanism = Annotated[
    Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "GSSAPI", "AWS_MSK_IAM"],
    BeforeValidator(_mechanism),
]


class _Alternatives(Section):
    def given(self) -> dict[str, object]:
        return {name: value for name, value in self if value is not None}

    def _at_most_one(self, *names: str) -> None:
        if len(given := [name for name in names if getattr(self, name) is not None]) > 1:
            raise ValueError(f"set only one of {' and '.join(given)}")


class TlsSettings(_Alternatives):
    ca_file: Path | None = Field(
        None,
        description="Authorities to trust: PEM, a Java truststore, or a directory as OpenSSL keeps them. "
        "Default: the system's.",
    )
    ca_pem: str | None = Field(None, description="The same as PEM text.")
    ca_password: SecretStr | None = Field(None, description="Password of the truststore.")
    ca_password_file: Path | None = Field(None, description="A file that holds that password.")
    cert_file: Path | None = Field(
        None, description="Client certificate chain for mutual TLS, as PEM or a Java keystore."
    )
    cert_pem: str | None = Field(None, description="The same as PEM text.")
    key_file: Path | None = Field(None, description="Its private key as PEM, unless cert_file holds it.")
    key_pem: SecretStr | None = Field(None, description="The same as PEM text.")
    key_password: SecretStr | None = Field(None, description="Password of the key, or of its keystore.")
    key_password_file: Path | None = Field(None, description="A file that holds that password.")
    keystore_password: SecretStr | None = Field(
        None, description="Password of the keystore, where its key has another."
    )
    keystore_password_file: Path | None = Field(None, description="A file that holds that password.")
    verify_hostname: bool | None = Field(
        None, description="Whether a server's certificate must name the host dialled. Default: true."
    )

    @model_validator(mode="after")
    def _one_source_each(self) -> Self:
        for name in ("ca", "cert", "key"):
            self._at_most_one(f"{name}_file", f"{name}_pem")
        for name in ("ca_password", "key_password", "keystore_password"):
            self._at_most_one(name, f"{name}_file")
        return self


class SaslSettings(_Alternatives):
    mechanism: Mechanism | None = Field(
        None, description="PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER, GSSAPI or AWS_MSK_IAM."
    )
    username: str | None = Field(None, description="User for PLAIN and SCRAM.")
    username_file: Path | None = Field(None, description="A file that holds the user's name.")
    password: SecretStr | None = Field(None, description="Password for PLAIN and SCRAM.")
    password_file: Path | None = Field(None, description="A file that holds the password.")
    token_url: Annotated[str, AfterValidator(_token_url)] | None = Field(
        None, description="OAuth token endpoint, for OAUTHBEARER with client credentials."
    )
    token_ca_file: Path | None = Field(
        None, description="PEM authorities of the token endpoint. Default: the system's."
    )
    client_id: str | None = Field(None, description="OAuth client id.")
    client_secret: SecretStr | None = Field(None, description="OAuth client secret.")
    client_secret_file: Path | None = Field(None, description="A file that holds the client secret.")
    scope: str | None = Field(None, description="OAuth scope to ask for.")
    token_file: Path | None = Field(
        None, description="A file that holds a bearer token which something else renews, for OAUTHBEARER."
    )
    extensions: Annotated[dict[str, str], BeforeValidator(_pairs), AfterValidator(_extensions)] | None = (
        Field(None, description="SASL extensions sent with a token, such as logicalCluster.")
    )
    keytab_file: Path | None = Field(None, description="A Kerberos keytab, for GSSAPI.")
    ticket_cache: str | None = Field(
        None, description="In its place, a ticket cache that something else renews. Default: the user's."
    )
    principal: str | None = Field(
        None, description="The Kerberos principal. Default: the keytab's first, or the cache's."
    )
    service_name: str | None = Field(
        None, description="The first part of the brokers' Kerberos principals. Default: kafka."
    )
    aws_region: str | None = Field(
        None, description="Region for AWS_MSK_IAM. Default: from the broker's name."
    )
    aws_profile: str | None = Field(
        None, description="AWS profile for AWS_MSK_IAM. Default: the usual chain."
    )
    aws_role_arn: str | None = Field(None, description="A role to assume for AWS_MSK_IAM.")

    @model_validator(mode="after")
    def _one_source_each(self) -> Self:
        for name in ("username", "password", "client_secret"):
            self._at_most_one(name, f"{name}_file")
        self._at_most_one("token_url", "token_file")
        self._at_most_one("keytab_file", "ticket_cache")
        self._at_most_one("aws_profile", "aws_role_arn")
        return self


class SecuritySettings(Section):
    properties_file: Path | None = Field(
        None, description="A Java client's properties file. Settings given here win over it."
    )
    security_protocol: SecurityProtocol | None = Field(
        None,
        description="PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL. Default: SASL_SSL if `sasl` is set, "
        "SSL if only `tls` is, else PLAINTEXT.",
    )
    tls: TlsSettings = Field(default_factory=TlsSettings, description="Certificates.")
    sasl: SaslSettings = Field(default_factory=SaslSettings, description="The login.")

    def given(self) -> set[str]:
        """The dotted names of the settings that have a value."""
        groups = {"tls": self.tls, "sasl": self.sasl}
        nested = {f"{group}.{name}" for group, section in groups.items() for name in section.given()}
        return nested | {name for name, value in self if value and name not in groups}


class KafkaSettings(SecuritySettings):
    bootstrap_servers: Addresses = Field((), description="Brokers, as host:port.")
    bootstrap_controllers: Addresses = Field(
        (), description="The controller listeners of all controllers, as host:port."
    )
    controllers: SecuritySettings | None = Field(
        None, description="Security for controllers where it differs. Nothing is inherited from the brokers'."
    )
    client_id: str = Field("logkeel", max_length=255, description="The name in Kafka's logs and quotas.")
    connect_timeout: PositiveDuration = Field(10.0, description="Deadline for connecting and logging in.")
    request_timeout: PositiveDuration = Field(30.0, description="Deadline for a request to a broker.")
