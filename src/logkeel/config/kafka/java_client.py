"""A Java client's properties file, translated into logkeel's settings.

Keys that have no bearing on reaching the cluster are ignored, as Java ignores those that it does not know.
So are certificates and logins that the protocol does not use, whatever is wrong with them.
"""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from pydantic import ValidationError

from logkeel.config.kafka.jaas import LoginModule, parse_jaas
from logkeel.config.kafka.settings import KafkaSettings, SecuritySettings
from logkeel.config.secret_files import read_file
from logkeel.errors import ConfigError, MalformedData
from logkeel.formats.kafka.properties import Property, parse_properties, read_properties

# Where two keys give one setting, the later one wins. The names of librdkafka and kcat are here too.
_KEYS = {
    "metadata.broker.list": "bootstrap_servers",
    "bootstrap.servers": "bootstrap_servers",
    "bootstrap.controllers": "bootstrap_controllers",
    "ssl.ca.location": "tls.ca_file",
    "ssl.truststore.location": "tls.ca_file",
    "ssl.ca.pem": "tls.ca_pem",
    "ssl.truststore.certificates": "tls.ca_pem",
    "ssl.truststore.password": "tls.ca_password",
    "ssl.certificate.location": "tls.cert_file",
    "ssl.keystore.location": "tls.cert_file",
    "ssl.certificate.pem": "tls.cert_pem",
    "ssl.keystore.certificate.chain": "tls.cert_pem",
    "ssl.key.location": "tls.key_file",
    "ssl.key.pem": "tls.key_pem",
    "ssl.keystore.key": "tls.key_pem",
    "ssl.key.password": "tls.key_password",
    "ssl.keystore.password": "tls.keystore_password",
    "sasl.mechanisms": "sasl.mechanism",
    "sasl.mechanism": "sasl.mechanism",
    "sasl.username": "sasl.username",
    "sasl.password": "sasl.password",
    "sasl.oauthbearer.token.endpoint.url": "sasl.token_url",
    "sasl.oauthbearer.client.id": "sasl.client_id",
    "sasl.oauthbearer.client.secret": "sasl.client_secret",
    "sasl.oauthbearer.client.credentials.client.id": "sasl.client_id",
    "sasl.oauthbearer.client.credentials.client.secret": "sasl.client_secret",
    "sasl.oauthbearer.scope": "sasl.scope",
    "sasl.oauthbearer.extensions": "sasl.extensions",
    "sasl.kerberos.service.name": "sasl.service_name",
    "sasl.kerberos.principal": "sasl.principal",
    "sasl.kerberos.keytab": "sasl.keytab_file",
}
_JAAS_OPTIONS = {
    "username": "sasl.username",
    "password": "sasl.password",
    "clientId": "sasl.client_id",
    "clientSecret": "sasl.client_secret",
    "scope": "sasl.scope",
    "ssl.truststore.location": "sasl.token_ca_file",
    "oauth.token.endpoint.uri": "sasl.token_url",  # Strimzi's names
    "oauth.client.id": "sasl.client_id",
    "oauth.client.secret": "sasl.client_secret",
    "oauth.scope": "sasl.scope",
    "oauth.access.token.location": "sasl.token_file",
    "oauth.ssl.truststore.location": "sasl.token_ca_file",
    "principal": "sasl.principal",
    "serviceName": "sasl.service_name",
    "awsProfileName": "sasl.aws_profile",
    "awsRoleArn": "sasl.aws_role_arn",
}
_PROTOCOL = "security.protocol"
_JAAS = "sasl.jaas.config"
_HOSTNAME_CHECK = "ssl.endpoint.identification.algorithm"
_HANDLERS = ("sasl.login.callback.handler.class", "sasl.client.callback.handler.class")
_KNOWN = frozenset({*_KEYS, _PROTOCOL, _JAAS, _HOSTNAME_CHECK, *_HANDLERS})
_REGISTRY = "kafkastore."
_FURTHER_KEY = re.compile(
    rf"(?:{'|'.join(map(re.escape, sorted(_KNOWN)))}|\.(?:password|secret|token|user\.info))\s*(?:=|:\s)"
)
_REFERENCE = re.compile(r"\$\{([^}:]*):(?:([^}:]*):)?([^}]*)\}")


@dataclass(frozen=True, slots=True, kw_only=True)
class ClientProperties:
    settings: KafkaSettings  # its protocol is the one to speak, with logkeel's own settings counted
    places: Mapping[str, str]  # for each setting, its key and line


def read_client_properties(path: Path, section: str, own: SecuritySettings) -> ClientProperties:
    """What `own` overrides is left out unchecked, so that an unusable value does no harm."""
    origin = f"{section}.properties_file"
    try:
        entries = read_properties(read_file(path, origin))
    except MalformedData as error:
        raise ConfigError(f"{path}, {error}") from None
    file = _Translator(path, entries, section, own)
    if not file.entries.keys() & _KNOWN:  # an empty file too: a failed rewrite must not turn TLS off
        file.refuse_misspelt(*_KNOWN)
        raise ConfigError(
            f"{origin}: {path} has no Kafka client setting, such as security.protocol; give the "
            "right file, or none if the cluster needs no security"
        )
    return file.translate()


def _key_prefix(keys: set[str]) -> str:
    """In a Schema Registry's file, the `ssl.` keys with no prefix are those of its own HTTPS listener."""
    is_client = keys & {"bootstrap.servers", "bootstrap.controllers", _PROTOCOL}
    return _REGISTRY if not is_client and any(_REGISTRY + key in keys for key in _KNOWN) else ""


class _Translator:
    def __init__(self, path: Path, entries: list[Property], section: str, own: SecuritySettings) -> None:
        self._prefix = _key_prefix({entry.key for entry in entries})
        self.entries = {
            entry.key.removeprefix(self._prefix): entry
            for entry in entries
            if entry.key.startswith((self._prefix, "config.providers"))
        }
        self._path = path
        self._section = section
        self._own = own
        self._overridden = own.given()
        self._values: dict[str, Any] = {}
        self._places: dict[str, str] = {}

    def translate(self) -> ClientProperties:
        protocol = self._values["security_protocol"] = self._own.security_protocol or self._protocol()
        self._take_keys("bootstrap_")
        if self._prefix:
            self._keep_brokers_of(protocol)
        if protocol.endswith("SSL"):
            self._take_tls()
        if protocol.startswith("SASL"):
            self._take_login()
        return ClientProperties(settings=self._validate(), places=self._places)

    def refuse_misspelt(self, *keys: str) -> None:
        for key, entry in self.entries.items():
            meant = re.sub(r"[^a-z.]", "", key.lower().replace("_", "."))
            if meant in keys and entry.value.strip().upper() not in ("", "PLAINTEXT"):
                raise ConfigError(
                    f"{self._path}, line {entry.line}: write the key {entry.key!a} as {self._prefix}{meant}"
                )

    def _protocol(self) -> str:
        """The file's, with what logkeel's own settings add to it."""
        if written := self._value(_PROTOCOL):
            self._set("security_protocol", written, _PROTOCOL)
        elif _PROTOCOL in self.entries:
            raise ConfigError(f"{self._place(_PROTOCOL)}: write PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL")
        else:  # Java would pass over a misspelling, and quietly do without TLS
            self.refuse_misspelt(_PROTOCOL)
        protocol = self._validate().security_protocol or "PLAINTEXT"
        has_tls, has_sasl = self._own.tls.given(), self._own.sasl.given()
        if (protocol in ("PLAINTEXT", "SSL") and has_sasl) or (protocol == "SASL_PLAINTEXT" and has_tls):
            return "SASL_SSL"
        return "SSL" if protocol == "PLAINTEXT" and has_tls else protocol

    def _take_keys(self, group: str) -> None:
        for key, setting in _KEYS.items():
            if setting.startswith(group) and setting not in self._overridden and (value := self._value(key)):
                self._set(setting, value, key)

    def _keep_brokers_of(self, protocol: str) -> None:
        """A Schema Registry may list the listeners of several protocols, and dials those of its own."""
        listed = self._values.get("bootstrap_servers", "").split(",")
        if kept := [each for each in listed if "://" not in each or each.strip().startswith(f"{protocol}:")]:
            self._values["bootstrap_servers"] = ",".join(kept)

    def _take_tls(self) -> None:
        self._take_keys("tls.")
        if self._value("ssl.ca.location") == self._values.get("tls.ca_file") == "probe":
            del self._values["tls.ca_file"]  # librdkafka's word for the system's authorities
        if _HOSTNAME_CHECK in self.entries:
            self._take_hostname_check()

    def _take_login(self) -> None:
        if "sasl.mechanism" not in self._overridden:  # named if it is missing
            self._places["sasl.mechanism"] = f"{self._prefix}sasl.mechanism in {self._path}"
        if _JAAS not in self.entries:
            for name in {"sasl.username", "sasl.password"} - self._overridden:
                self._places[name] = (
                    f"{self._prefix}{_JAAS} in {self._path} (a separate JAAS file is not read), "
                    f"or {self._section}.{name}"
                )
        module = self._take_jaas()
        self._take_keys("sasl.")
        if any(".msk.auth.iam." in self._value(key) for key in _HANDLERS):
            self._values["sasl.mechanism"] = "AWS_MSK_IAM"
        if str(self._values.get("sasl.token_url")).startswith("file:"):
            path = unquote(urlsplit(self._values.pop("sasl.token_url")).path)
            self._set("sasl.token_file", path, "sasl.oauthbearer.token.endpoint.url")
        if module is None or "sasl.mechanism" in self._overridden:
            return
        if module.is_set("tokenauth"):
            raise ConfigError(
                f"{self._place(_JAAS)}: logkeel cannot log in with a delegation token; use SCRAM, PLAIN, "
                "OAUTHBEARER, Kerberos or a client certificate"
            )
        if module.name == "Krb5LoginModule":
            self._values.setdefault("sasl.mechanism", "GSSAPI")
        elif self._values.get("sasl.mechanism", "GSSAPI").upper() == "GSSAPI":  # Java's default
            raise ConfigError(
                f"{self._place(_JAAS)}: {module.name!r} needs {self._prefix}sasl.mechanism in {self._path} "
                "to name its mechanism, such as PLAIN or SCRAM-SHA-512"
            )

    def _take_hostname_check(self) -> None:
        algorithm = self._value(_HOSTNAME_CHECK).lower()
        if algorithm not in ("", '""', "none", "https"):
            raise ConfigError(
                f"{self._place(_HOSTNAME_CHECK)}: write https, or nothing to turn the check off"
            )
        if algorithm != "https":
            self._set("tls.verify_hostname", False, _HOSTNAME_CHECK)

    def _take_jaas(self) -> LoginModule | None:
        if not (text := self._value(_JAAS)):
            return None
        try:
            module = parse_jaas(text)
        except ValueError as error:
            raise ConfigError(f"{self._place(_JAAS)}: {error}") from None
        if module.is_set("useKeyTab") and (keytab := module.options.get("keyTab")):
            self._set("sasl.keytab_file", re.sub("(?i)^file:(//(?=/))?", "", keytab), _JAAS)
        elif module.is_set("useTicketCache") and (cache := module.options.get("ticketCache")):
            self._set("sasl.ticket_cache", cache, _JAAS)
        for option, setting in _JAAS_OPTIONS.items():
            if module.options.get(option):
                self._set(setting, module.options[option], _JAAS)
        extensions = {
            name.removeprefix("extension_"): value
            for name, value in module.options.items()
            if name.startswith("extension_")
        }
        if extensions:
            self._set("sasl.extensions", extensions, _JAAS)
        return module

    def _validate(self) -> KafkaSettings:
        nested: dict[str, Any] = {}
        for setting, value in self._values.items():
            group, _, name = setting.rpartition(".")
            (nested.setdefault(group, {}) if group else nested)[name] = value
        try:
            return KafkaSettings.model_validate(nested)
        except ValidationError as errors:
            error = errors.errors()[0]
            setting = ".".join(map(str, error["loc"][:2]))
            places = [place for name, place in self._places.items() if f"{name}.".startswith(f"{setting}.")]
            problem = error["msg"].removeprefix("Value error, ")
            if re.search(r"\s[#!]|^[\"']", str(self._values.get(setting, ""))):
                problem = f"remove the quotes, or a comment after the value: they are part of it. {problem}"
            raise ConfigError(f"{places[0] if len(places) == 1 else self._path}: {problem}") from None

    def _set(self, setting: str, value: object, key: str) -> None:
        if setting not in self._overridden:
            self._values[setting] = value
            self._places[setting] = self._place(key)

    def _place(self, key: str) -> str:
        return f"{self._prefix}{key} ({self._path}, line {self.entries[key].line})"

    def _value(self, key: str) -> str:
        """Kafka trims every value. It also resolves references, if the file names config providers."""
        value = self.entries[key].value.strip() if key in self.entries else ""
        # Errors repeat paths, addresses and names, and what has run into one may be a password.
        if not key.endswith((_JAAS, "password", "secret")) and _FURTHER_KEY.search(value):
            raise ConfigError(
                f"{self._place(key)}: another setting has run into its value; give each a line of its own, "
                "and end a line with a backslash only where its value goes on"
            )
        if "config.providers" not in self.entries:
            return value
        return _REFERENCE.sub(lambda reference: self._resolve(reference, self._place(key)), value).strip()

    def _resolve(self, reference: re.Match[str], place: str) -> str:
        provider = self.entries.get(f"config.providers.{reference[1]}.class")
        if provider is None:
            return reference[0]
        kind, path, name = provider.value.strip().rpartition(".")[2], Path(reference[2] or ""), reference[3]
        try:
            if kind == "EnvVarConfigProvider":
                return os.environ[name]
            if kind == "FileConfigProvider":
                return parse_properties(read_file(path, place))[name]
            if kind == "DirectoryConfigProvider":
                return read_file(path / name, place).decode().rstrip("\r\n")
        except KeyError:
            raise ConfigError(f"{place}: {reference[0]} has no value") from None
        except (MalformedData, UnicodeDecodeError):
            raise ConfigError(f"{place}: the file in {reference[0]} is not readable text") from None
        raise ConfigError(
            f"{place}: logkeel knows Kafka's file, directory and environment providers, not {kind}"
        )
