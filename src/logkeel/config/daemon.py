"""The sections about the daemon itself: `archive:`, `encryption:`, `http:` and `logging:`."""

import re
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, field_validator

from logkeel.archive.objects.keyring import Keyring, parse_key
from logkeel.archive.rules.flush_policy import MIB
from logkeel.config.secret_files import expanded
from logkeel.config.values import Duration, PathList, PositiveDuration, Section, Size
from logkeel.errors import ConfigError
from logkeel.stores.secret_paths import shown_path

_LISTEN = re.compile(r"(?:(?:\[(?P<v6>[0-9A-Fa-f:.]+)\]|(?P<host>[A-Za-z0-9._-]*)):)?(?P<port>[0-9]{1,5})")
_Lower = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)


class ArchiveSettings(Section):
    takeover_after: PositiveDuration = Field(
        2.0, description="How long a standby lets due data wait for a peer. Above a slow PUT, below an alert."
    )
    gap_wait: Duration = Field(5.0, description="How long peers get to fill a hole before it is a gap.")
    segment_size: Size = Field(
        16 * MIB,
        ge=1024,
        le=32 * MIB,
        validate_default=True,
        description="When a segment is full. A merge can reach twice this, and memory follows it.",
    )
    consolidate_interval: PositiveDuration = Field(300.0, description="Time between consolidation passes.")
    grace: Duration = Field(600.0, description="How long merged objects stay, so that readers can finish.")
    shutdown_timeout: PositiveDuration = Field(
        20.0, description="Time for the last flush. Kubernetes kills after 30 s by default."
    )
    once_timeout: PositiveDuration = Field(
        30.0, description="How long `run --once` bears a failure that may pass, before it gives up."
    )


class EncryptionSettings(Section):
    key_files: PathList = Field(
        (), description="Files of 32 bytes in base64. The first key writes, and all of them read."
    )
    required: bool = Field(
        False, description="Refuse every object that is not encrypted, even those from before the key."
    )
    turned_off: bool = Field(
        False, description="Leave encryption: write in the clear, and read any unencrypted object."
    )

    def keyring(self) -> Keyring:
        if self.required and not self.key_files:
            raise ConfigError(
                "encryption.required is set, and no key is; name one with --key-file or in "
                "encryption.key_files"
            )
        if self.required and self.turned_off:
            raise ConfigError("encryption.required and encryption.turned_off are both set; keep one")
        keys = []
        for name in self.key_files:
            try:
                with expanded(name).open("rb") as file:
                    keys.append(parse_key(file.read(4096), name))
            except OSError as error:
                shown = shown_path(expanded(name))
                raise ConfigError(f"cannot read the key file {shown}: {error.strerror}") from None
        return Keyring(keys, required=self.required, turned_off=self.turned_off)


class HttpSettings(Section):
    listen: str = Field(
        "127.0.0.1:9464", description="Where /metrics, /healthz and /status are served; `off` for nowhere."
    )

    @field_validator("listen")
    @classmethod
    def _is_address(cls, listen: str) -> str:
        listen = listen.strip()
        if listen.lower() in ("off", "false"):
            return "off"
        if not (match := _LISTEN.fullmatch(listen)) or int(match["port"]) > 65535:
            raise ValueError(f"{listen!r} is not an address; write it like 127.0.0.1:9464 or 0.0.0.0:9464")
        return listen

    def address(self) -> tuple[str | None, int] | None:
        """`:9464` means every interface, and a bare port means loopback."""
        if not (match := _LISTEN.fullmatch(self.listen)):
            return None
        host = match["v6"] or match["host"]
        return "127.0.0.1" if host is None else host or None, int(match["port"])


class LoggingSettings(Section):
    level: Annotated[Literal["debug", "info", "warning", "error"], _Lower] = Field(
        "info", description="The least severity that is logged."
    )
    format: Annotated[Literal["auto", "json", "text"], _Lower] = Field(
        "auto", description="auto is text on a terminal, and JSON elsewhere."
    )
