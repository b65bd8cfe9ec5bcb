"""The `redpanda:` section."""

import os
import ssl
from pathlib import Path
from typing import TYPE_CHECKING, Self
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, field_validator, model_validator

from logkeel.base.decoding import decode_text
from logkeel.base.tls import client_context
from logkeel.config.controllers import ControllerSettings
from logkeel.config.secret_files import expanded, read_file, read_secret
from logkeel.config.values import PositiveDuration
from logkeel.errors import ConfigError

if TYPE_CHECKING:
    from logkeel.sources.redpanda.admin import AdminAccess
    from logkeel.sources.redpanda.node_files import NodePaths

USUAL_CONFIG_FILE = Path("/etc/redpanda/redpanda.yaml")


class RedpandaSettings(ControllerSettings):
    data_directory: Path = Field(description="Redpanda's data_directory. It is only read.")
    admin_url: str = Field(
        "http://127.0.0.1:9644", description="The admin API of the same node: never a load balancer."
    )
    username: str | None = Field(
        None, description="For an admin API that requires a login. Any user will do."
    )
    password: SecretStr | None = Field(None, description="That user's password.")
    password_file: Path | None = Field(None, description="A file that holds it, in place of password.")
    ca_file: Path | None = Field(
        None, description="With https: the authorities to trust, in PEM. By default, the system's."
    )
    cert_file: Path | None = Field(None, description="With https: a client certificate, in PEM.")
    key_file: Path | None = Field(None, description="Its unencrypted key, unless cert_file holds that too.")
    verify_hostname: bool = Field(
        True, description="Turn off where the node's certificate does not name the address in admin_url."
    )
    config_file: Path | None = Field(
        None,
        description=f"The node's redpanda.yaml, to keep with the backup. By default, {USUAL_CONFIG_FILE} if "
        "that is readable and the node is running.",
    )
    kvstore_interval: PositiveDuration = Field(
        900.0,
        description="Least time between two copies of the node's kvstore and configuration. An old kvstore "
        "goes with a newer log, so this does not limit what a restore brings back.",
    )

    @field_validator("admin_url")
    @classmethod
    def _plain_url(cls, url: str) -> str:
        try:
            parts = urlsplit(url)
            sound = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
        except ValueError:
            sound = False
        if not sound or not url.isprintable() or " " in url or parts.query or parts.fragment:
            raise ValueError("expected an address such as http://127.0.0.1:9644")
        if "@" in parts.netloc:
            raise ValueError("put the login in username and password_file, since addresses are logged")
        return url.rstrip("/")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.password is not None and self.password_file is not None:
            raise ValueError("set password or password_file, not both")
        if (self.username is None) != (self.password is None and self.password_file is None):
            raise ValueError("username goes with password or password_file")
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs cert_file")
        if (self.ca_file or self.cert_file) and not self.secure:
            raise ValueError("ca_file and cert_file need an admin_url that starts with https://")
        return self

    @property
    def secure(self) -> bool:
        return urlsplit(self.admin_url).scheme == "https"

    def paths(self, *, running: bool) -> "NodePaths":
        """A stopped node's directory may be a copy, on a host whose redpanda.yaml is another node's."""
        from logkeel.sources.redpanda.node_files import NodePaths

        config_file = USUAL_CONFIG_FILE if running and os.access(USUAL_CONFIG_FILE, os.R_OK) else None
        if self.config_file:
            read_file(self.config_file, "redpanda.config_file")
            config_file = expanded(self.config_file)
        return NodePaths(data_directory=expanded(self.data_directory), config_file=config_file)

    def access(self) -> "AdminAccess":
        from logkeel.sources.redpanda.admin import AdminAccess

        login = None
        if self.username is not None and self.password_file is not None:
            login = (self.username, read_secret(self.password_file, "redpanda.password_file"))
        elif self.username is not None and self.password is not None:
            login = (self.username, self.password.get_secret_value())
        return AdminAccess(url=self.admin_url, login=login, tls=self._tls() if self.secure else None)

    def _tls(self) -> ssl.SSLContext:
        try:
            pem = decode_text(read_file(self.ca_file, "redpanda.ca_file"), "ignore") if self.ca_file else None
            if pem is not None and "-----BEGIN" not in pem:
                raise ssl.SSLError
            context = client_context(
                ca_data=pem and pem.encode("ascii", "ignore").decode(), verify_hostname=self.verify_hostname
            )
        except ssl.SSLError:
            raise ConfigError(f"redpanda.ca_file: {self.ca_file} holds no certificate in PEM") from None
        if self.cert_file:
            read_file(self.cert_file, "redpanda.cert_file")
            if self.key_file:
                read_file(self.key_file, "redpanda.key_file", secret=True)
            try:
                # Without a password, OpenSSL would ask for one at the terminal.
                key_file = expanded(self.key_file or self.cert_file)
                context.load_cert_chain(expanded(self.cert_file), key_file, password=b"")
            except OSError:
                raise ConfigError(
                    "redpanda.cert_file and redpanda.key_file must be a certificate and its unencrypted key, "
                    "in PEM"
                ) from None
        return context
