"""Keys for S3: from the settings, from files that may change, or from AWS's usual chain."""

import asyncio
import logging
import re
import time
from dataclasses import dataclass, field
from typing import Any, Protocol

from aiobotocore.credentials import AioRefreshableCredentials
from aiobotocore.session import AioSession
from botocore.exceptions import BotoCoreError, ClientError, HTTPClientError
from botocore.exceptions import ConnectionError as BotoConnectionError
from botocore.parsers import ResponseParserError

from logkeel.errors import ConfigError, StoreDenied, StoreUnavailable
from logkeel.stores.names import printable
from logkeel.stores.options import StoreOptions
from logkeel.stores.secret_paths import read_secret

_REREAD_SECONDS = 5.0
_RETRY_SECONDS = 30.0


@dataclass(frozen=True, slots=True, kw_only=True)
class Keys:
    access_key_id: str = field(repr=False)
    secret_access_key: str = field(repr=False)
    session_token: str | None = field(repr=False)

    def hide(self, text: str) -> str:
        """Servers and libraries quote the request in some errors."""
        for secret in (self.session_token, self.secret_access_key, self.access_key_id):
            if secret:
                text = re.sub(rf"(?<![\w-]){re.escape(secret)}(?![\w-])", "***", text)
        return text


class KeySource(Protocol):
    async def current(self) -> Keys: ...

    def note_denial(self, *, rejected: bool) -> None:
        """A request was denied: for the keys themselves if `rejected`, else for what they allow."""


async def key_source(options: StoreOptions, region: str | None, loader: object) -> KeySource:
    if options.access_key_id or options.access_key_id_file:
        return GivenKeys(options, await asyncio.to_thread(_read_keys, options))
    return ChainKeys(region, loader, options.timeout)


class GivenKeys:
    def __init__(self, options: StoreOptions, keys: Keys) -> None:
        self._options = options
        self._keys = keys
        self._read_at: float | None = time.monotonic()
        self._in_files = any(
            (options.access_key_id_file, options.secret_access_key_file, options.session_token_file)
        )

    async def current(self) -> Keys:
        if self._in_files and (self._read_at is None or time.monotonic() - self._read_at > _REREAD_SECONDS):
            try:
                self._keys = await asyncio.to_thread(_read_keys, self._options)
            except ConfigError as error:
                # A file is briefly empty or absent while it is replaced: use the old keys while they work.
                if self._read_at is None:
                    raise StoreDenied(str(error)) from None
            self._read_at = time.monotonic()
        return self._keys

    def note_denial(self, *, rejected: bool) -> None:
        self._read_at = None


def _read_keys(options: StoreOptions) -> Keys:
    return Keys(
        access_key_id=read_secret("access_key_id", options.access_key_id, options.access_key_id_file),
        secret_access_key=read_secret(
            "secret_access_key", options.secret_access_key, options.secret_access_key_file
        ),
        session_token=read_secret("session_token", options.session_token, options.session_token_file) or None,
    )


class ChainKeys:
    """Looked up on first use, since that can take the network, and again when they stop working."""

    def __init__(self, region: str | None, loader: object, timeout: float) -> None:
        self._region = region
        self._loader = loader
        self._timeout = timeout
        self._credentials: Any = None
        self._lock = asyncio.Lock()
        self._last: Keys | None = None
        self._retry_at = 0.0
        # It prints a traceback for each failure that is reported below.
        logging.getLogger("aiobotocore.credentials").setLevel(logging.ERROR)

    async def current(self) -> Keys:
        """Renewal begins well before expiry, so the last keys serve while their issuer is down."""
        if self._last is None or time.monotonic() >= self._retry_at:
            try:
                self._last = await self._fetch()
            except StoreUnavailable:
                if self._last is None:
                    raise
                self._retry_at = time.monotonic() + _RETRY_SECONDS
        return self._last

    async def _fetch(self) -> Keys:
        try:
            # Ends before the request's own deadline, so that the message blames the right server.
            async with asyncio.timeout(0.9 * self._timeout), self._lock:
                credentials = self._credentials = self._credentials or await self._look_up()
                frozen = await credentials.get_frozen_credentials()
        except (TimeoutError, BotoConnectionError, HTTPClientError, ResponseParserError):
            raise StoreUnavailable(
                "the service that issues AWS credentials (STS, or the node's own) did not answer; "
                "check the route to it"
            ) from None
        except ClientError as error:
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
            kind = StoreUnavailable if status >= 500 or status == 429 else StoreDenied
            raise kind(
                f"AWS issued no credentials: {printable(str(error))}; check the role and its trust policy"
            ) from None
        # botocore raises RuntimeError for credentials that arrive expired, and parses without checks.
        except (BotoCoreError, OSError, RuntimeError, ValueError, KeyError) as error:
            self._credentials = None
            raise StoreDenied(
                f"cannot get AWS credentials: {printable(str(error))}; renew them, or set "
                "store.access_key_id and store.secret_access_key"
            ) from None
        return Keys(
            access_key_id=frozen.access_key, secret_access_key=frozen.secret_key, session_token=frozen.token
        )

    async def _look_up(self) -> Any:
        session = AioSession()  # a session never reads the credentials file a second time
        session.register_component("data_loader", self._loader)
        if self._region:
            session.set_config_variable("region", self._region)
        if (credentials := await session.get_credentials()) is None:
            raise StoreDenied(
                "no AWS credentials were found; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
                "store.access_key_id and store.secret_access_key, or give the pod or machine a role"
            )
        return credentials

    def note_denial(self, *, rejected: bool) -> None:
        if rejected or not isinstance(self._credentials, AioRefreshableCredentials):
            self._credentials = self._last = None
