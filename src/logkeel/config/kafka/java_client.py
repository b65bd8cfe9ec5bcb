"""A Java client's properties file, translated into logkeel's settings.

Keys that have no bearing on reaching the cluster are ignored, as Java ignores those that it does not know.
"""

import os
import re
from collections.abc import Mapping, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from pydantic import ValidationError

from logkeel.config.kafka.jaas import parse_jaas
from logkeel.config.kafka.settings import KafkaSettings
from logkeel.config.secret_files import read_file
from logkeel.errors import ConfigError, MalformedData
from logkeel.formats.kafka.properties import Property, parse_properties, read_properties

# Where two keys give one setting, the later one wins. The names of librdkafka and kcat are here too.
_KEYS = {
    "bootstrap.servers": "bootstrap_servers",
    "bootstrap.controllers": "bootstrap_controllers",
    "security.protocol": "security_protocol",
    "ssl.ca.location": "tls.ca_file",
    "ssl.truststore.location": "tls.ca_file",
    "ssl.truststore.certificates": "tls.ca_pem",
    "ssl.truststore.password": "tls.ca_password",
    "ssl.certificate.location": "tls.cert_file",
    "ssl.keystore.location": "tls.cert_file",
    "ssl.keystore.certificate.chain": "tls.cert_pem",
    "ssl.key.location": "tls.key_file",
    "ssl.keystore.key": "tls.key_pem",
    "ssl.key.password": "tls.key_password",
    "ssl.keystore.password": "tls.key_password",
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
    "awsProfileName": "sasl.aws_profile",
    "awsRoleArn": "sasl.aws_role_arn",
}
_JAAS = "sasl.jaas.config"
_HOSTNAME_CHECK = "ssl.endpoint.identification.algorithm"
_HANDLERS = ("sasl.login.callback.handler.class", "sasl.client.callback.handler.class")
_KNOWN = frozenset({*_KEYS, _JAAS, _HOSTNAME_CHECK, *_HANDLERS})
_REFERENCE = re.compile(r"\$\{([^}:]*):(?:([^}:]*):)?([^}]*)\}")


@dataclass(frozen=True, slots=True, kw_only=True)
class ClientProperties:
    settings: KafkaSettings
    places: Mapping[str, str]  # for each setting, its key and line


def read_client_properties(path: Path, section: str, overridden: Set[str]) -> ClientProperties:
    """Settings in `overridden` are left out unchecked, so that an unusable value does no harm."""
    origin = f"{section}.properties_file"
    try:
        entries = read_properties(read_file(path, origin))
    except MalformedData as error:
        raise ConfigError(f"{path}, {error}") from None
    file = _Translator(path, entries, overridden)
    if not file.entries.keys() & _KNOWN:  # an empty file too: a failed rewrite must not turn TLS off
        raise ConfigError(
            f"{origin}: {path} has no Kafka client setting, such as security.protocol; give the "
            "right file, or none if the cluster needs no security"
        )
    return file.translate()


class _Translator:
    def __init__(self, path: Path, entries: list[Property], overridden: Set[str]) -> None:
        self.entries = {entry.key: entry for entry in entries}
        self._path = path
        self._overridden = overridden
        self._values: dict[str, Any] = {}
        self._places: dict[str, str] = {}
        for entry in entries:
            # Ignoring such a key would quietly turn off TLS or the login.
            meant = re.sub(r"[^a-z.]", "", entry.key.lower().replace("_", "."))
            if entry.key not in _KNOWN and meant in _KNOWN:
                raise ConfigError(f"{path}, line {entry.line}: write the key {entry.key!a} as {meant}")

    def translate(self) -> ClientProperties:
        if "sasl.mechanism" not in self._overridden:
            self._places["sasl.mechanism"] = f"sasl.mechanism in {self._path}"  # named if it is missing
        self._take_jaas()
        for key, setting in _KEYS.items():
            if value := self._value(key):
                self._set(setting, value, key)
        if self._value("ssl.keystore.type").upper() == "PEM" and (
            password := self._value("ssl.key.password")
        ):
            self._set("tls.key_password", password, "ssl.key.password")
        if _HOSTNAME_CHECK in self.entries:
            self._take_hostname_check()
        if any(".msk.auth.iam." in self._value(key) for key in _HANDLERS):
            self._values["sasl.mechanism"] = "AWS_MSK_IAM"
        if str(self._values.get("sasl.token_url")).startswith("file:"):
            path = unquote(urlsplit(self._values.pop("sasl.token_url")).path)
            self._set("sasl.token_file", path, "sasl.oauthbearer.token.endpoint.url")
        return ClientProperties(settings=self._validate(), places=self._places)

    def _take_hostname_check(self) -> None:
        algorithm = self._value(_HOSTNAME_CHECK).lower()
        if algorithm not in ("", '""', "none", "https"):
            raise ConfigError(
                f"{self._place(_HOSTNAME_CHECK)}: write https, or nothing to turn the check off"
            )
        if algorithm != "https":
            self._set("tls.verify_hostname", False, _HOSTNAME_CHECK)

    def _take_jaas(self) -> None:
        if not (text := self._value(_JAAS)):
            return
        try:
            module = parse_jaas(text)
        except ValueError as error:
            raise ConfigError(f"{self._place(_JAAS)}: {error}") from None
        is_token = module.options.get("tokenauth", "").lower() == "true"
        if (module.name == "Krb5LoginModule" or is_token) and "sasl.mechanism" not in self._overridden:
            raise ConfigError(
                f"{self._place(_JAAS)}: logkeel cannot log in with Kerberos or a delegation token; use "
                "SCRAM, PLAIN, OAUTHBEARER or a client certificate"
            )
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
        return f"{key} ({self._path}, line {self.entries[key].line})"

    def _value(self, key: str) -> str:
        """Kafka trims every value. It also resolves references, if the file names config providers."""
        value = self.entries[key].value.strip() if key in self.entries else ""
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
