"""Who can read the files that hold secrets."""

import os
import shlex
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, SecretStr

from logkeel.base.checks import Check, passed, warned
from logkeel.config.kafka.java_client import read_client_properties
from logkeel.config.kafka.settings import SecuritySettings, TlsSettings
from logkeel.config.secret_files import expanded, read_file
from logkeel.config.settings import ENV_PREFIX, Settings
from logkeel.errors import ConfigError

_NAME = "files.secrets"
_SECRET_FILES = (
    "password_file",
    "secret_file",
    "key_file",
    "token_file",
    "keytab_file",
    "credentials_file",
    "connection_string_file",
)


def secret_file_checks(settings: Settings, config: Path | None) -> list[Check]:
    """Blocking. A file that cannot be read is left to the check that needs its content."""
    files = {Path(name): "encryption.key_files" for name in settings.encryption.key_files}
    files |= dict(_secret_files(settings, ""))
    if config is not None and any(not _from_environment(key) for key in _inline_secrets(settings, "")):
        files[config] = "the configuration"
    findings, seen = [], 0
    for path, setting in files.items():
        path = expanded(path)
        with suppress(OSError, ValueError):
            mode = path.stat().st_mode
            seen += 1
            if stat.S_ISREG(mode) and mode & (stat.S_IROTH | stat.S_IWOTH):
                verb = "change" if mode & stat.S_IWOTH else "read"
                findings.append(
                    warned(
                        _NAME,
                        f"{path} ({setting}) holds a secret, and its mode {stat.S_IMODE(mode):04o} lets "
                        f"every user {verb} it",
                        f"chmod o-rwx {shlex.quote(str(path.absolute()))}\n"
                        "In Kubernetes, give the volume `defaultMode: 0440` and the pod an fsGroup.",
                    )
                )
    if findings or not seen:
        return findings
    return [passed(_NAME, f"no file that holds a secret is open to other users ({seen} checked)")]


def _secret_files(section: BaseModel, prefix: str) -> Iterator[tuple[Path, str]]:
    for name, value in section:
        if isinstance(value, BaseModel):
            yield from _secret_files(value, f"{prefix}{name}.")
        elif isinstance(value, Path) and name.endswith(_SECRET_FILES):
            yield value, prefix + name
    if isinstance(section, TlsSettings) and section.cert_file and _holds_key(section.cert_file):
        yield section.cert_file, f"{prefix}cert_file"
    if isinstance(section, SecuritySettings) and section.properties_file:
        # A login that the file's protocol does not use is a secret all the same.
        for own in SecuritySettings(), SecuritySettings(security_protocol="SASL_SSL"):
            try:
                java = read_client_properties(section.properties_file, prefix.rstrip("."), own).settings
            except ConfigError:
                continue
            if any(_inline_secrets(java, "")):
                yield section.properties_file, f"{prefix}properties_file"
            for path, _ in _secret_files(java, ""):
                yield path, f"named in {prefix}properties_file"


def _inline_secrets(section: BaseModel, prefix: str) -> Iterator[str]:
    for name, value in section:
        if isinstance(value, BaseModel):
            yield from _inline_secrets(value, f"{prefix}{name}.")
        elif isinstance(value, SecretStr):
            yield prefix + name


def _from_environment(key: str) -> bool:
    steps = key.upper().split(".")
    return any(os.environ.get(ENV_PREFIX + "__".join(steps[:end])) for end in range(1, len(steps) + 1))


def _holds_key(certificate_file: Path) -> bool:
    """What is not PEM is a keystore."""
    try:
        content = read_file(certificate_file, "")
    except ConfigError:
        return False
    return b"PRIVATE KEY-----" in content or b"-----BEGIN" not in content
