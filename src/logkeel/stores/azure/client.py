"""Azure Blob Storage, through Microsoft's SDK."""

import asyncio
import base64
import contextlib
import hashlib
import re
import time
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

import aiohttp
from azure.core.credentials import AzureNamedKeyCredential, AzureSasCredential
from azure.core.exceptions import AzureError, DeserializationError, HttpResponseError
from azure.core.pipeline.transport import AioHttpTransport
from azure.storage.blob import BlobProperties
from azure.storage.blob.aio import ContainerClient

from logkeel import __version__
from logkeel.base.tls import client_context
from logkeel.errors import ConfigError, ObjectMissing, StoreDenied, StoreError, StoreUnavailable
from logkeel.stores.azure.blob_names import blob_name, key_of, start_of
from logkeel.stores.azure.errors import NOT_AZURE, explain
from logkeel.stores.azure.identity import Identity
from logkeel.stores.azure.login import Login, read_login
from logkeel.stores.bucket.backend import (
    Backend,
    CredentialsRejected,
    Page,
    Query,
    checksum,
    offset_of,
)
from logkeel.stores.bucket.proxy import proxy_for
from logkeel.stores.bucket.trust import tls_failure
from logkeel.stores.names import printable
from logkeel.stores.options import Bucket, StoreOptions
from logkeel.stores.protocol import Listed

# The first with `startFrom`. The SDK's default is its newest, which reaches some regions only months later.
_API_VERSION = "2026-02-06"
# The SDK reports no progress within a range, so one must fit the default timeout on the slowest link.
_RANGE_BYTES = 2 * 2**20
_LARGEST_PUT_BYTES = 5000 * 2**20
_REREAD_SECONDS = 5.0


async def connect(bucket: Bucket, options: StoreOptions, requests: dict[str, int]) -> Backend:
    login = await asyncio.to_thread(read_login, options)
    identity = None if login.origin else Identity(options.timeout)
    context = await asyncio.to_thread(client_context, ca_file=options.ca_file)
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=context, limit=0),  # the store limits its requests
        proxy=proxy_for(login.endpoint),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
    )
    return Azure(bucket.name, options, login, identity, session, requests)


class Azure:
    delete_batch = 1

    def __init__(
        self,
        container: str,
        options: StoreOptions,
        login: Login,
        identity: Identity | None,
        session: aiohttp.ClientSession,
        requests: dict[str, int],
    ) -> None:
        self._container = container
        self._options = options
        self._login = login
        self._identity = identity
        self._session = session
        self._requests = requests
        self._address = urlsplit(login.endpoint).netloc
        self._client = self._new_client()
        self._read_at: float | None = time.monotonic()
        self._starts_by_marker: bool | None = None
        """Unknown until the server has been seen to ignore `startFrom`."""

    async def upload(self, name: str, data: bytes, *, exclusive: bool, turn: asyncio.Event | None) -> None:
        md5 = await checksum(_md5, data)
        if turn:
            await turn.wait()  # the SDK takes the body in one piece
        async with self._request("put") as hooks:
            reply = await self._client.get_blob_client(blob_name(name)).upload_blob(
                data,
                overwrite=not exclusive,
                headers={"Content-MD5": base64.b64encode(md5).decode()},
                **hooks,
            )
        if not reply.get("etag"):
            raise StoreError(f"the answer of {self._address} is not a receipt; {NOT_AZURE}")

    async def download(
        self, name: str, start: int, first: int | None, receive: Callable[[bytes], None]
    ) -> int:
        part: dict[str, Any] = {"offset": start} if start or first is not None else {}
        if first is not None:
            part["length"] = max(first, 1)
        replies: list[aiohttp.ClientResponse] = []
        async with self._request("get", replies) as hooks:
            try:
                stream = await self._client.download_blob(blob_name(name), **part, **hooks)
            except HttpResponseError as error:
                if error.status_code == 416:  # the blob ends before the range
                    return start
                raise
            async for piece in stream.chunks():
                receive(piece)
        return offset_of(replies[0].status, replies[0].headers.get("Content-Range"))

    async def page(self, query: Query) -> Page:
        if not query.after or query.token:
            return await self._list(query)
        start = start_of(query.after, query.prefix)
        if self._starts_by_marker:
            return await self._list(replace(query, token=start))
        page = await self._list(query)
        skipped = sum(blob_name(listed.key) < start for listed in page.objects)
        if self._starts_by_marker is None and skipped > 1:
            # Azurite ignores `startFrom`, but its marker is the last name that it sent. Azure's is opaque.
            probe = await self._list(Query(prefix=query.prefix, limit=1))
            if probe.next_token is not None:
                self._starts_by_marker = [probe.next_token] == [blob_name(each.key) for each in probe.objects]
        if self._starts_by_marker and page.next_token:
            return replace(page, next_token=max(page.next_token, start))
        return page

    async def _list(self, query: Query) -> Page:
        given: dict[str, Any] = {"results_per_page": query.limit}
        if query.after:
            given["start_from"] = start_of(query.after, query.prefix)  # inclusive; the store drops the key
        objects, folders = [], []
        async with self._request("list") as hooks:
            listing = self._client.walk_blobs if query.shallow else self._client.list_blobs
            pages: Any = listing(blob_name(query.prefix) or None, "metadata", **given, **hooks).by_page(
                query.token
            )
            async for item in await anext(pages):
                key = key_of(item.name, query.prefix)
                if not isinstance(item, BlobProperties):
                    folders.append(key)
                # An account with a hierarchical namespace lists each folder as an empty blob.
                elif "hdi_isfolder" not in (item.metadata or ()):
                    objects.append(Listed(key=key, size=item.size, modified=item.last_modified.timestamp()))
        return Page(objects=objects, folders=folders, next_token=pages.continuation_token)

    async def remove(self, names: Sequence[str]) -> None:
        for name in names:
            with contextlib.suppress(ObjectMissing):
                async with self._request("delete") as hooks:
                    await self._client.delete_blob(blob_name(name), **hooks)

    async def close(self) -> None:
        await self._session.close()

    def _new_client(self) -> ContainerClient:
        login = self._login
        credential: Any = self._identity
        if login.key:
            credential = AzureNamedKeyCredential(login.account or "", login.key)
        elif login.sas:
            credential = AzureSasCredential(login.sas)
        return ContainerClient(
            login.endpoint,
            self._container,
            credential,
            api_version=_API_VERSION,
            # The store sets the deadlines, and retries.
            transport=AioHttpTransport(
                session=self._session, session_owner=False, connection_timeout=None, read_timeout=None
            ),
            retry_total=0,
            permit_redirects=False,
            max_single_put_size=_LARGEST_PUT_BYTES,
            max_single_get_size=_RANGE_BYTES,
            max_chunk_get_size=_RANGE_BYTES,
            user_agent=f"logkeel/{__version__}",
        )

    async def _reread_login(self) -> None:
        if not (self._options.connection_string_file or self._options.sas_token_file):
            return
        if self._read_at is not None and time.monotonic() - self._read_at <= _REREAD_SECONDS:
            return
        try:
            login = await asyncio.to_thread(read_login, self._options)
            # What is known to be durable is so only in this account.
            if login.endpoint != self._login.endpoint:
                raise ConfigError(f"{login.origin} now names another account; restart logkeel to move there")
        except ConfigError as error:
            # A file is briefly empty or absent while it is replaced: use the old secret while it works.
            if self._read_at is None:
                raise StoreDenied(str(error)) from None
        else:
            if login != self._login:
                self._login = login
                self._client = self._new_client()
        self._read_at = time.monotonic()

    @contextlib.asynccontextmanager
    async def _request(
        self, operation: str, replies: list[aiohttp.ClientResponse] | None = None
    ) -> AsyncIterator[dict[str, Any]]:
        """Gives the arguments that a call to the SDK must pass on. Its replies are added to `replies`."""
        await self._reread_login()
        replies = [] if replies is None else replies

        def count(_: object) -> None:
            self._requests[operation] += 1

        try:
            yield {
                "raw_request_hook": count,
                "raw_response_hook": lambda reply: replies.append(reply.http_response.internal_response),
            }
        except HttpResponseError as error:
            if (error.status_code or 0) < 300 and not _lost_connection(error):
                raise self._not_azure() from None
            raise self._refusal(error, operation) if error.status_code else self._lost(error) from None
        except (AzureError, aiohttp.ClientError, OSError) as error:
            raise self._lost(error) from None
        # The SDK checks nothing of a reply whose status is good.
        except (DeserializationError, AttributeError, LookupError, TypeError, ValueError):
            raise self._not_azure() from None
        finally:
            for reply in replies:
                reply.release()  # or a cancelled download would keep its connection

    def _refusal(self, error: HttpResponseError, operation: str) -> StoreError:
        code = getattr(error, "error_code", None) or ""
        # Azure's further lines quote the request, and a proxy may do so anywhere.
        message = re.sub(r"sig=[^&\s]*", "sig=***", error.message.partition("\n")[0])
        failure = explain(
            error.status_code or 0,
            printable(getattr(code, "value", code)),
            printable(message).rstrip("."),
            operation=operation,
            login=self._login,
        )
        if isinstance(failure, StoreDenied):
            self._read_at = None
        if self._identity and isinstance(failure, CredentialsRejected):
            self._identity.tokens.note_denial(rejected=True)
        return failure

    def _lost(self, error: BaseException) -> StoreError:
        """The text of such an error may hold the URL, and so a SAS token."""
        cause = _lost_connection(error) or error
        if isinstance(cause, aiohttp.ClientSSLError):
            return tls_failure(self._address, cause)
        reason = getattr(cause, "strerror", None) or type(cause).__name__
        return StoreUnavailable(
            f"the connection to {self._address} failed ({printable(reason)}); "
            "check store.account or store.endpoint, and the network"
        )

    def _not_azure(self) -> StoreError:
        return StoreError(f"the answer of {self._address} is not one of Azure Blob Storage; {NOT_AZURE}")


def _lost_connection(error: BaseException | None) -> BaseException | None:
    """The SDK wraps it, at times twice."""
    while isinstance(error, AzureError):
        error = error.inner_exception
    return error if isinstance(error, aiohttp.ClientError | OSError) else None


def _md5(data: bytes) -> bytes:
    return hashlib.md5(data, usedforsecurity=False).digest()
