"""From security settings, and the files that they name, to what a connection needs."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pydantic import SecretStr

from logkeel.config.kafka.java_client import read_client_properties
from logkeel.config.kafka.settings import (
    KafkaSettings,
    SaslSettings,
    SecurityProtocol,
    SecuritySettings,
    TlsSettings,
)
from logkeel.config.secret_files import read_file, read_secret
from logkeel.errors import ConfigError
from logkeel.kafka.access import Login, MskLogin, OAuthLogin, PasswordLogin, Security, Tls, TokenLogin

S = TypeVar("S", TlsSettings, SaslSettings)

# Setting one of a group overrides all of that group in a properties file.
_RIVALS = (
    {"ca_file", "ca_pem"},
    {"cert_file", "cert_pem"},
    {"key_file", "key_pem"},
    {"token_url", "token_file"},
    {"aws_profile", "aws_role_arn"},
    *(
        {name, f"{name}_file"}
        for name in ("ca_password", "key_password", "username", "password", "client_secret")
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
    if not controllers and settings.controllers and settings.controllers.properties_file:
        path, overridden = settings.controllers.properties_file, _explicit(settings.controllers)
        controllers = read_client_properties(
            path, "kafka.controllers", overridden
        ).settings.bootstrap_controllers
    if settings.properties_file:
        java = read_client_properties(settings.properties_file, "kafka", _explicit(settings)).settings
        return servers or java.bootstrap_servers, controllers or java.bootstrap_controllers
    return servers, controllers


def load_security(settings: SecuritySettings, section: str) -> Security:
    """Reads every file afresh."""
    protocol, tls, sasl = settings.security_protocol, settings.tls, settings.sasl
    has_tls, has_sasl = bool(_given(tls)), bool(_given(sasl))
    places: Mapping[str, str] = {}
    if settings.properties_file:
        java = read_client_properties(settings.properties_file, section, _explicit(settings))
        places = java.places
        tls, sasl = _overlay(java.settings.tls, tls), _overlay(java.settings.sasl, sasl)
        protocol = protocol or _effective_protocol(
            java.settings.security_protocol, has_tls=has_tls, has_sasl=has_sasl
        )
    # A password goes out unencrypted only where that was asked for by name.
    protocol = protocol or ("SASL_SSL" if _given(sasl) else "SSL" if _given(tls) else "PLAINTEXT")
    origins = _Origins(section=section, in_properties=places)
    return Security(
        tls=_load_tls(tls, origins) if protocol.endswith("SSL") else None,
        login=_load_login(sasl, origins) if protocol.startswith("SASL") else None,
        section=section,
    )


def _effective_protocol(
    protocol: SecurityProtocol | None, *, has_tls: bool, has_sasl: bool
) -> SecurityProtocol | None:
    """The protocol of a properties file, with what logkeel's own settings add to it."""
    if (protocol in ("PLAINTEXT", "SSL") and has_sasl) or (protocol == "SASL_PLAINTEXT" and has_tls):
        return "SASL_SSL"
    return "SSL" if protocol == "PLAINTEXT" and has_tls else protocol


def _given(settings: TlsSettings | SaslSettings) -> dict[str, object]:
    return {name: value for name, value in settings if value is not None}


def _explicit(settings: SecuritySettings) -> set[str]:
    names = {name for name, value in settings if value}
    return names | {f"tls.{n}" for n in _given(settings.tls)} | {f"sasl.{n}" for n in _given(settings.sasl)}


def _overlay(base: S, explicit: S) -> S:
    given = _given(explicit)
    displaced = {name for group in _RIVALS if group & given.keys() for name in group}
    if given.keys() & {"cert_file", "cert_pem"}:  # another certificate has another key
        displaced |= {"key_file", "key_pem"}
    return base.model_copy(update=dict.fromkeys(displaced) | given)


def _secret(settings: TlsSettings | SaslSettings, setting: str, origins: _Origins) -> str | None:
    name = setting.partition(".")[2]
    if path := getattr(settings, f"{name}_file"):
        return read_secret(path, origins.of(f"{setting}_file"))
    value: SecretStr | str | None = getattr(settings, name)
    return value.get_secret_value() if isinstance(value, SecretStr) else value


def _load_tls(tls: TlsSettings, origins: _Origins) -> Tls:
    from logkeel.config.kafka.keystores import KeyFile, load_authorities, load_client_certificate

    def material(name: str, path: Path | None, text: str | None) -> KeyFile | None:
        if path:
            origin = origins.of(f"tls.{name}_file")
            return KeyFile(data=read_file(path, origin, secret=name != "ca"), origin=origin, path=path)
        return KeyFile(data=text.encode(), origin=origins.of(f"tls.{name}_pem")) if text else None

    ca = material("ca", tls.ca_file, tls.ca_pem)
    chain = material("cert", tls.cert_file, tls.cert_pem)
    key = material("key", tls.key_file, tls.key_pem.get_secret_value() if tls.key_pem else None)
    if key and not chain:
        raise ConfigError(f"{key.origin}: a key needs its certificate; set {origins.of('tls.cert_file')}")
    authorities = certificate = None
    if ca:
        password = _secret(tls, "tls.ca_password", origins)
        authorities = load_authorities(ca, password, origins.of("tls.ca_password"))
    if chain:
        password = _secret(tls, "tls.key_password", origins)
        certificate = load_client_certificate(chain, key, password, origins.of("tls.key_password"))
    return Tls(
        authorities_pem=authorities, certificate=certificate, verify_hostname=tls.verify_hostname is not False
    )


def _load_login(sasl: SaslSettings, origins: _Origins) -> Login:
    mechanism = sasl.mechanism or ("OAUTHBEARER" if sasl.token_url or sasl.token_file else None)

    def required(name: str, value: str | None) -> str:
        if not value:
            raise ConfigError(f"{mechanism} needs {origins.of(f'sasl.{name}')}, which is missing or empty")
        return value

    if mechanism is None:
        raise ConfigError(
            f"a SASL login needs {origins.of('sasl.mechanism')}: PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, "
            "OAUTHBEARER or AWS_MSK_IAM"
        )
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
        from logkeel.config.kafka.keystores import KeyFile, load_authorities

        origin = origins.of("sasl.token_ca_file")
        ca = KeyFile(data=read_file(sasl.token_ca_file, origin), origin=origin, path=sasl.token_ca_file)
        authorities = load_authorities(ca, None, "a PEM file in its place")
    return OAuthLogin(
        token_url=required("token_url", sasl.token_url),
        client_id=required("client_id", sasl.client_id),
        client_secret=required("client_secret", _secret(sasl, "sasl.client_secret", origins)),
        scope=sasl.scope,
        authorities_pem=authorities,
        extensions=extensions,
    )
