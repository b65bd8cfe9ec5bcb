"""Access tokens for GCS, from a file that may change or from Google's usual chain.

The library's `Token` does the exchanges. The rest is here, because it takes a malformed file for no file,
reads a file only once, and retries for longer than a request may take.
"""

import asyncio
import io
import json
import os
import time
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp
import jwt
from gcloud.aio.auth import Token

from logkeel.base.decoding import decode_text
from logkeel.errors import ConfigError, StoreDenied, StoreError, StoreUnavailable
from logkeel.stores.names import printable
from logkeel.stores.secret_paths import shown_path

_SCOPE = "https://www.googleapis.com/auth/devstorage.read_write"
_KINDS = ("service_account", "authorized_user", "external_account", "impersonated_service_account")
_RETRY_SECONDS = 30.0


@dataclass(frozen=True, slots=True, kw_only=True)
class _Grant:
    token: str = field(repr=False)
    renew_at: float
    expires_at: float


def read_credentials(given: Path | None) -> str | None:
    """The JSON of the credentials, or None where the machine's own identity is to be used."""
    if given:
        path, setting = given, "store.credentials_file"
    elif named := os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
        if named.lstrip().startswith("{"):
            raise ConfigError(
                "GOOGLE_APPLICATION_CREDENTIALS holds a key; it must name the file that holds it"
            )
        path, setting = Path(named), "GOOGLE_APPLICATION_CREDENTIALS"
    else:
        folder = os.environ.get("CLOUDSDK_CONFIG") or os.path.expanduser("~/.config/gcloud")  # noqa: PTH111
        path, setting = Path(folder, "application_default_credentials.json"), "gcloud's credentials"
        # Unlike pathlib, os.path does not raise for a user who has no home, or may not enter it.
        if not os.path.exists(path):  # noqa: PTH110
            return None
    try:
        text = decode_text(path.read_bytes())
        content = json.loads(text)
    except OSError as error:
        raise ConfigError(f"cannot read {setting} {shown_path(path)}: {error.strerror}") from None
    except ValueError:
        content = None
    if not isinstance(content, dict) or content.get("type") not in _KINDS:
        raise ConfigError(
            f"{setting} {path} is not a Google credentials file; give the JSON as it was issued"
        )
    return text


class Tokens:
    def __init__(self, file: Path | None, timeout: float) -> None:
        self._file = file
        self._timeout = timeout
        self._grant: _Grant | None = None
        self._lock = asyncio.Lock()

    async def get(self) -> str:
        async with self._lock:
            grant = self._grant
            if grant is None or time.monotonic() >= grant.renew_at:
                try:
                    grant = await self._fetch()
                except StoreError:
                    now = time.monotonic()
                    if grant is None or now >= grant.expires_at:
                        raise
                    retry_at = min(now + _RETRY_SECONDS, grant.expires_at)
                    grant = _Grant(token=grant.token, renew_at=retry_at, expires_at=grant.expires_at)
                self._grant = grant
            return grant.token

    def note_denial(self, *, rejected: bool) -> None:
        """A request was denied: for the token itself if `rejected`, else for what it allows."""
        if rejected or self._grant is None:
            self._grant = None
        else:
            self._grant = _Grant(token=self._grant.token, renew_at=0, expires_at=self._grant.expires_at)

    async def _fetch(self) -> _Grant:
        try:
            credentials = await asyncio.to_thread(read_credentials, self._file)
        except ConfigError as error:
            raise StoreDenied(str(error)) from None
        began = time.monotonic()
        try:
            # Ends before the request's own deadline, so that the message blames the right server.
            async with (
                asyncio.timeout(0.8 * self._timeout),
                aiohttp.ClientSession(trust_env=credentials is not None) as session,
            ):
                source = Token(
                    service_file=io.StringIO(credentials or "{}"),
                    session=session,
                    scopes=[_SCOPE],
                )
                reply = await source.refresh(timeout=int(self._timeout) + 1)
                lifetime = float(reply.expires_in)
        except aiohttp.ClientResponseError as error:
            kind = StoreUnavailable if error.status >= 500 or error.status == 429 else StoreDenied
            raise kind(
                f"Google issued no token: HTTP {error.status} ({printable(error.message)}); check that the "
                "key or service account is still valid, and this machine's clock"
            ) from None
        except (aiohttp.ClientError, OSError):
            raise StoreUnavailable(
                "Google's token service did not answer; check the route to it"
                if credentials
                else "no Google credentials were found and the metadata server did not answer; "
                "set store.credentials_file or GOOGLE_APPLICATION_CREDENTIALS"
            ) from None
        except (KeyError, TypeError, ValueError, jwt.PyJWTError) as error:
            raise StoreDenied(
                f"the Google credentials are incomplete, damaged or of a kind that is not supported "
                f"({type(error).__name__}); issue a new file"
            ) from None
        return _Grant(token=reply.value, renew_at=began + lifetime / 2, expires_at=began + 0.95 * lifetime)
