"""Google Cloud Storage, through its JSON API."""

import asyncio
import base64
import contextlib
import json
import os
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import partial
from typing import Any, cast
from urllib.parse import urlsplit

import aiohttp
import crc32c
from gcloud.aio.auth import Token
from gcloud.aio.storage import Storage

from logkeel import __version__
from logkeel.base.tls import client_context
from logkeel.errors import StoreDenied, StoreError, StoreMissing, StoreUnavailable
from logkeel.stores.bucket.backend import (
    CONNECTIONS,
    AlreadyExists,
    Backend,
    CredentialsRejected,
    Page,
    PerhapsMissing,
    Query,
    checksum,
    offset_of,
    range_header,
)
from logkeel.stores.bucket.proxy import proxy_for
from logkeel.stores.bucket.tokens import Tokens
from logkeel.stores.bucket.trust import tls_failure
from logkeel.stores.gcs.credentials import issue_token, read_credentials
from logkeel.stores.names import printable
from logkeel.stores.options import Bucket, StoreOptions, check_endpoint
from logkeel.stores.protocol import Listed

_GOOGLE = "https://storage.googleapis.com"
_FIELDS = "kind,nextPageToken,prefixes,items(name,size,updated)"
# The library's timeouts are totals that ignore size. Zero turns them off: the store sets the deadlines.
_NO_TIMEOUT = 0
_NOT_GCS = "check that store.endpoint has the scheme, host and port of the JSON API"


async def connect(bucket: Bucket, options: StoreOptions, requests: dict[str, int]) -> Backend:
    root = (options.endpoint or _emulator() or _GOOGLE).rstrip("/")
    parts = urlsplit(root)
    # A token that was merely found is never sent in the clear. Plain HTTP means an emulator.
    anonymous = parts.scheme == "http" and options.credentials_file is None
    if not anonymous:
        await asyncio.to_thread(read_credentials, options.credentials_file)
    context = await asyncio.to_thread(client_context, ca_file=options.ca_file)
    # Left to make its own session, the library stops checking certificates for any endpoint but Google's.
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=context, limit=CONNECTIONS),
        headers={"User-Agent": f"logkeel/{__version__}"},
        proxy=proxy_for(root),
    )
    tokens = Tokens(partial(issue_token, options.credentials_file, options.timeout))
    storage = Storage(
        token=cast(Token, tokens),
        session=cast(Any, session),  # its annotation names the session of `requests`
        api_root=root,
        api_is_dev=anonymous,
    )
    return Gcs(bucket.name, parts.netloc, storage, session, tokens, requests)


def _emulator() -> str | None:
    if not (host := os.environ.get("STORAGE_EMULATOR_HOST")):
        return None
    root = host if "://" in host else f"http://{host}"
    check_endpoint(root, "STORAGE_EMULATOR_HOST")
    return root


class Gcs:
    delete_batch = 1

    def __init__(
        self,
        bucket: str,
        address: str,
        storage: Storage,
        session: aiohttp.ClientSession,
        tokens: Tokens,
        requests: dict[str, int],
    ) -> None:
        self._bucket = bucket
        self._address = address
        self._storage = storage
        self._session = session
        self._tokens = tokens
        self._requests = requests

    async def upload(self, name: str, data: bytes, *, exclusive: bool, turn: asyncio.Event | None) -> None:
        crc = await checksum(_crc32c, data)
        if turn:
            await turn.wait()  # the library takes the body in one piece
        try:
            with self._request("put", "storage.objects.create"):
                reply = await self._storage.upload(
                    self._bucket,
                    name,
                    data,
                    content_type="application/octet-stream",
                    parameters={"ifGenerationMatch": "0"} if exclusive else {},
                    metadata={"crc32c": crc},
                    force_resumable_upload=False,  # the library's resumable path resends refused bodies
                    timeout=_NO_TIMEOUT,
                )
                stored = (reply["crc32c"], int(reply.get("size", 0)))
        except StoreDenied as denial:
            # Writing over an object counts as deleting it. Where that is forbidden, a resent write is too.
            if isinstance(denial, CredentialsRejected) or not await self._holds(name, crc, len(data)):
                raise
            return
        if stored != (crc, len(data)):
            raise StoreUnavailable("the store received other bytes than were sent; check the network")

    async def _holds(self, name: str, crc: str, size: int) -> bool:
        with contextlib.suppress(StoreError), self._request("get", "storage.objects.get"):
            found = await self._storage.download_metadata(self._bucket, name, timeout=_NO_TIMEOUT)
            return (found["crc32c"], int(found["size"])) == (crc, size)
        return False

    async def download(
        self, name: str, start: int, first: int | None, receive: Callable[[bytes], None]
    ) -> int:
        headers = range_header(start, first)
        with self._request("get", "storage.objects.get"):
            try:
                stream = await self._storage.download_stream(
                    self._bucket, name, headers=headers, timeout=_NO_TIMEOUT
                )
            except aiohttp.ClientResponseError as error:
                if error.status == 416:  # the object ends before the range
                    return start
                raise
            async with stream:
                while piece := await stream.read(1024 * 1024):
                    receive(piece)
        reply: Any = stream._response  # the library shows no headers
        return offset_of(reply.status, reply.headers.get("Content-Range"))

    async def page(self, query: Query) -> Page:
        given = {
            "prefix": query.prefix,
            "startOffset": query.after,  # inclusive; the store drops the key itself
            "pageToken": query.token,
            "delimiter": "/" if query.shallow else None,
            "maxResults": str(query.limit),
            "fields": _FIELDS,
        }
        with self._request("list", "storage.objects.list"):
            reply = await self._storage.list_objects(
                self._bucket,
                params={name: value for name, value in given.items() if value},
                timeout=_NO_TIMEOUT,
            )
            if reply["kind"] != "storage#objects":
                raise StoreError(f"the answer of {self._address} is not a listing; {_NOT_GCS}")
            return Page(
                objects=[
                    Listed(
                        key=item["name"],
                        size=int(item.get("size", 0)),
                        modified=datetime.fromisoformat(item["updated"]).timestamp(),
                    )
                    for item in reply.get("items") or ()
                ],
                folders=reply.get("prefixes") or (),
                next_token=reply.get("nextPageToken") or None,
            )

    async def remove(self, names: Sequence[str]) -> None:
        for name in names:
            with self._request("delete", "storage.objects.delete"):
                await self._storage.delete(self._bucket, name, timeout=_NO_TIMEOUT)

    async def close(self) -> None:
        await self._session.close()

    @contextlib.contextmanager
    def _request(self, operation: str, permission: str) -> Iterator[None]:
        self._requests[operation] += 1
        try:
            yield
        except aiohttp.ClientResponseError as error:
            if error.status in (401, 403):
                self._tokens.note_denial(rejected=error.status == 401)
            raise _explain(error.status, _message(error.message), operation, permission) from None
        except aiohttp.ClientSSLError as error:
            raise tls_failure(self._address, error) from None
        except (aiohttp.ClientError, OSError) as error:
            reason = getattr(error, "strerror", None) or type(error).__name__
            raise StoreUnavailable(
                f"the connection to {self._address} failed ({printable(reason)}); "
                "check store.endpoint, the server and the network"
            ) from None
        except (KeyError, TypeError, ValueError):
            raise StoreError(f"the answer of {self._address} is not one of GCS; {_NOT_GCS}") from None


def _explain(status: int, message: str, operation: str, permission: str) -> StoreError:
    said = f"HTTP {status} ({message})"
    if status == 404 and operation in ("get", "delete"):
        # The same status says that the bucket is missing.
        return PerhapsMissing(StoreUnavailable("the object is listed, but was not found"))
    if status == 404:
        return StoreMissing("the bucket does not exist; create it, or correct store.url or store.endpoint")
    if status == 401:
        return CredentialsRejected(f"{said}; the credentials are missing, wrong or expired, so renew them")
    if status == 403:
        return StoreDenied(f"{said}; grant {permission} on the bucket, and check its retention policy")
    if status == 412:
        return AlreadyExists(said)
    # A body that was damaged on the way has no status of its own.
    if status in (408, 429) or status >= 500 or (status == 400 and "crc32c" in message.lower()):
        return StoreUnavailable(f"{said}; the store is failing or throttling, so check its health")
    return StoreError(f"{said}; {_NOT_GCS}")


def _message(reason_and_body: str) -> str:
    try:
        text = str(json.loads(reason_and_body.partition(": ")[2])["error"]["message"])
    except (KeyError, TypeError, ValueError):
        text = reason_and_body
    return printable(text).rstrip(".:")


def _crc32c(data: bytes) -> str:
    return base64.b64encode(crc32c.crc32c(data).to_bytes(4, "big")).decode()
