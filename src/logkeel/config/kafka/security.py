"""From security settings, and the files that they name, to what a connection needs."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pydantic import SecretStr

from logkeel.config.kafka.java_client import read_client_properties
from logkeel.config.kafka.settings import (
    KafkaSettings,
    SaslSettings,
    SecuritySettings,
    TlsSettings,
)
from logkeel.config.secret_files import expanded, read_file, read_secret
from logkeel.errors import ConfigError
from logkeel.kafka.access import (
    KerberosLogin,
    Login,
    MskLogin,
    OAuthLogin,
    PasswordLogin,
    Security,
    Tls,
    TokenLogin,
)

S = TypeVar("S", TlsSettings, SaslSettings)

# Setting one of a group overrides all of that group in a properties file.
_RIVALS = (
    {"ca_file", "ca_pem"},
    {"cert_file", "cert_pem"},
    {"key_file", "key_pem"},
    {"token_url", "token_file"},
    {"keytab_file", "ticket_cache"},
    {"aws_profile", "aws_role_arn"},
    *(
        {name, f"{name}_file"}
        for name in (
            "ca_password",
            "key_password",
            "keystore_password",
            "username",
            "password",
            "client_secret",
        )
    ),
)


@dataclass(frozen=True, slots=True, kw_only=True)
class _Origins:
    """Where each setting was made, so that a message points at the place to change."""

    section: str
    in_properties: Mapping[str, str]

    def of(self, setting: str) -> str:
        return self.in_properties.get(setting, f"{self.section}.{setting}")


def bootstrap_lists(settings: KafkaSettings) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Brokers and controllers, from the settings or else from the properties files."""
    servers, controllers = settings.bootstrap_servers, settings.bootstrap_controllers
    if not controllers and (own := settings.controllers) and own.properties_file:
        java = read_client_properties(own.properties_file, "kafka.controllers", own).settings
        controllers = java.bootstrap_controllers
    if settings.properties_file:
        java = read_client_properties(settings.properties_file, "kafka", settings).settings
        return servers or java.bootstrap_servers, controllers or java.bootstrap_controllers
    return servers, controllers


def load_security(settings: SecuritySettings, section: str) -> Security:
    """Reads every file afresh."""
    protocol, tls, sasl = settings.security_protocol, settings.tls, settings.sasl
    places: Mapping[str, str] = {}
    if settings.properties_file:
        java = read_client_properties(settings.properties_file, section, settings)
        protocol, places = java.settings.security_protocol, java.places
        tls, sasl = _overlay(java.settings.tls, tls), _overlay(java.settings.sasl, sasl)
    # A password goes out unencrypted only where that was asked for by name.
    protocol = protocol or ("SASL_SSL" if sasl.given() else "SSL" if tls.given() else "PLAINTEXT")
    origins = _Origins(section=section, in_properties=places)
    return Security(
        tls=_load_tls(tls, origins) if protocol.endswith("SSL") else None,
        login=_load_login(sasl, origins) if protocol.startswith("SASL") else None,
        section=section,
    )


def _overlay(base: S, explicit: S) -> S:
    given = explicit.given()
    displaced = {name for group in _RIVALS if group & given.keys() for name in group}
    if given.keys() & {"cert_file", "cert_pem"}:  # another certificate has another key
        displaced |= {"key_file", "key_pem"}
    if given.keys() & {"key_password", "key_password_file"}:  # it serves for the keystore too
        displaced |= {"keystore_password"}
    return base.model_copy(update=dict.fromkeys(displaced) | given)


def _secret(settings: TlsSettings | SaslSettings, setting: str, origins: _Origins) -> str | None:
    name = setting.partition(".")[2]
    if path := getattr(settings, f"{name}_file"):
        return read_secret(path, origins.of(f"{setting}_file"))
    value: SecretStr | str | None = getattr(settings, name)
    return value.get_secret_value() if isinstance(value, SecretStr) else value


def _load_tls(tls: TlsSettings, origins: _Origins) -> Tls:
    from logkeel.config.kafka.keystores import KeyFile, Password, load_authorities, load_client_certificate

    def password(name: str) -> Password:
        return Password(text=_secret(tls, f"tls.{name}", origins), origin=origins.of(f"tls.{name}"))

    def material(name: str, path: Path | None, text: str | None) -> KeyFile | None:
        if path:
            origin = origins.of(f"tls.{name}_file")
            data = _read_authorities(path, origin) if name == "ca" else read_file(path, origin, secret=True)
            return KeyFile(data=data, origin=origin, path=path)
        return KeyFile(data=text.encode(), origin=origins.of(f"tls.{name}_pem")) if text else None

    ca = material("ca", tls.ca_file, tls.ca_pem)
    chain = material("cert", tls.cert_file, tls.cert_pem)
    key = material("key", tls.key_file, tls.key_pem.get_secret_value() if tls.key_pem else None)
    if key and not chain:
        raise ConfigError(f"{key.origin}: a key needs its certificate; set {origins.of('tls.cert_file')}")
    authorities = certificate = None
    if ca:
        authorities = load_authorities(ca, password("ca_password"))
    if chain:
        certificate = load_client_certificate(
            chain, key, key_password=password("key_password"), store_password=password("keystore_password")
        )
        # Java takes a truststore in the keystore's place, and then shows no certificate.
        if certificate is None and "tls.cert_file" not in origins.in_properties:
            raise chain.error("holds no private key; give the keystore, or the key as key_file")
    return Tls(
        authorities_pem=authorities, certificate=certificate, verify_hostname=tls.verify_hostname is not False
    )


def _read_authorities(path: Path, origin: str) -> bytes:
    """Of a directory, the files that OpenSSL and librdkafka would look at."""
    if not os.path.isdir(expanded(path)):  # noqa: PTH112 (Path.is_dir raises for a path that is too long)
        return read_file(path, origin)
    files = sorted(filter(Path.is_file, expanded(path).glob("[0-9a-f]" * 8 + ".[0-9]*")))
    if not files:
        raise ConfigError(
            f"{origin}: the directory {path} has no certificate under a name such as 5ed36f99.0; run "
            "`openssl rehash` on it, or name a file"
        )
    return b"\n".join(read_file(file, origin) for file in files)


def _load_kerberos(sasl: SaslSettings, origins: _Origins) -> KerberosLogin:
    keytab = b""
    if sasl.keytab_file:
        origin = origins.of("sasl.keytab_file")
        keytab = read_file(sasl.keytab_file, origin, secret=True)
        if not keytab.startswith((b"\x05\x01", b"\x05\x02")):
            raise ConfigError(f"{origin}: {sasl.keytab_file} is not a keytab; is it still in base64?")
    return KerberosLogin(
        service=sasl.service_name or "kafka",
        principal=sasl.principal,
        keytab=sasl.keytab_file and expanded(sasl.keytab_file),
        keytab_digest=hashlib.sha256(keytab).hexdigest(),
        ticket_cache=sasl.ticket_cache,
    )


def _load_login(sasl: SaslSettings, origins: _Origins) -> Login:
    mechanism = sasl.mechanism or ("OAUTHBEARER" if sasl.token_url or sasl.token_file else None)
    if not mechanism and (sasl.keytab_file or sasl.ticket_cache or sasl.principal or sasl.service_name):
        mechanism = "GSSAPI"

    def required(name: str, value: str | None) -> str:
        if not value:
            raise ConfigError(f"{mechanism} needs {origins.of(f'sasl.{name}')}, which is missing or empty")
        return value

    if mechanism is None:
        raise ConfigError(
            f"a SASL login needs {origins.of('sasl.mechanism')}: PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, "
            "OAUTHBEARER, GSSAPI or AWS_MSK_IAM"
        )
    if mechanism == "GSSAPI":
        return _load_kerberos(sasl, origins)
    if mechanism == "AWS_MSK_IAM":
        return MskLogin(region=sasl.aws_region, profile=sasl.aws_profile, role_arn=sasl.aws_role_arn)
    if mechanism != "OAUTHBEARER":
        return PasswordLogin(
            mechanism=mechanism,
            username=required("username", _secret(sasl, "sasl.username", origins)),
            password=required("password", _secret(sasl, "sasl.password", origins)),
        )
    extensions = tuple((sasl.extensions or {}).items())
    if sasl.token_file:
        token = read_secret(sasl.token_file, origins.of("sasl.token_file"))
        return TokenLogin(token=token.strip(), extensions=extensions)
    authorities = None
    if sasl.token_ca_file:
        from logkeel.config.kafka.keystores import KeyFile, Password, load_authorities

        origin = origins.of("sasl.token_ca_file")
        ca = KeyFile(data=read_file(sasl.token_ca_file, origin), origin=origin, path=sasl.token_ca_file)
        authorities = load_authorities(ca, Password(origin="a PEM or JKS file in its place"))
    return OAuthLogin(
        token_url=required("token_url", sasl.token_url),
        client_id=required("client_id", sasl.client_id),
        client_secret=required("client_secret", _secret(sasl, "sasl.client_secret", origins)),
        scope=sasl.scope,
        authorities_pem=authorities,
        extensions=extensions,
    )
