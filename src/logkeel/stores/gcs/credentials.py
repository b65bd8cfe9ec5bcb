"""Access tokens for GCS, from a file that may change or from Google's usual chain.

The library's `Token` does the exchanges. The rest is here, because it takes a malformed file for no file,
reads a file only once, and retries for longer than a request may take.
"""

import asyncio
import io
import json
import os
from pathlib import Path
from typing import Any, cast

import aiohttp
import jwt
from gcloud.aio.auth import Token

from logkeel.base.decoding import decode_text
from logkeel.base.tls import client_context
from logkeel.errors import ConfigError, StoreDenied, StoreUnavailable
from logkeel.stores.names import printable
from logkeel.stores.secret_paths import shown_path

_SCOPE = "https://www.googleapis.com/auth/devstorage.read_write"
_KINDS = ("service_account", "authorized_user", "external_account", "impersonated_service_account")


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


async def issue_token(file: Path | None, timeout: float) -> tuple[str, float]:
    try:
        credentials = await asyncio.to_thread(read_credentials, file)
    except ConfigError as error:
        raise StoreDenied(str(error)) from None
    context = await asyncio.to_thread(client_context)
    try:
        # Ends before the request's own deadline, so that the message blames the right server.
        async with (
            asyncio.timeout(0.8 * timeout),
            aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(ssl=context), trust_env=credentials is not None
            ) as session,
        ):
            source = _Token(
                service_file=io.StringIO(credentials or "{}"),
                session=cast(Any, session),
                scopes=[_SCOPE],
            )
            reply = await source.refresh(timeout=int(timeout) + 1)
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
    return reply.value, lifetime


class _Token(Token):
    async def _get_subject_token(self, credential_source: dict[str, Any], timeout: int) -> str:
        """The library applies `format` to a URL's answer only, and would send a file's whole JSON."""
        if "file" not in credential_source:
            return await super()._get_subject_token(credential_source, timeout)
        return await asyncio.to_thread(_read_subject_token, credential_source)


def _read_subject_token(source: dict[str, Any]) -> str:
    path, layout = Path(source["file"]), source.get("format") or {}
    origin = f"the credential_source file {shown_path(path)}"
    field = layout["subject_token_field_name"] if layout.get("type") == "json" else None
    try:
        text = decode_text(path.read_bytes())
        token = text if field is None else json.loads(text)[field]
    except OSError as error:
        raise StoreDenied(f"cannot read {origin}: {error.strerror}") from None
    except (KeyError, TypeError, ValueError):
        token = None
    if not isinstance(token, str) or not token.strip():
        wanted = "a token" if field is None else f"JSON with a token in {field!r}"
        raise StoreDenied(f"{origin} does not hold {wanted}; check what writes it, and the source's format")
    return token.strip()
