"""S3 and the servers that speak its API."""

import asyncio
import base64
import contextlib
import hashlib
import os
from collections.abc import AsyncIterator, Callable, Sequence
from datetime import datetime
from typing import Any
from urllib.parse import urlsplit

import aiohttp
from aiobotocore.config import AioConfig
from aiobotocore.session import AioSession
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError, ParamValidationError, SSLError
from botocore.parsers import ResponseParserError
from botocore.utils import parse_timestamp

from logkeel import __version__
from logkeel.errors import ConfigError, ObjectMissing, StoreDenied, StoreError, StoreUnavailable
from logkeel.stores.bucket.backend import (
    CONNECTIONS,
    Backend,
    CredentialsRejected,
    Page,
    PerhapsMissing,
    Query,
    checksum,
    offset_of,
    range_header,
)
from logkeel.stores.bucket.trust import tls_failure
from logkeel.stores.names import printable
from logkeel.stores.options import Bucket, StoreOptions
from logkeel.stores.protocol import Listed
from logkeel.stores.s3.body import Upload, shape_body
from logkeel.stores.s3.credentials import Keys, KeySource, key_source
from logkeel.stores.s3.errors import NOT_S3, Answer, explain
from logkeel.stores.s3.models import s3_loader

_OPERATIONS = {
    "PutObject": "put",
    "ListObjectsV2": "list",
    "DeleteObject": "delete",
    "DeleteObjects": "delete",
}


async def connect(bucket: Bucket, options: StoreOptions, requests: dict[str, int]) -> Backend:
    # botocore itself reads only AWS_DEFAULT_REGION, while EKS and the other SDKs use AWS_REGION.
    region = options.region or os.environ.get("AWS_REGION") or None
    style = {True: "path", False: "virtual", None: None}[options.path_style]
    config = AioConfig(
        # The default is a chunked body with a CRC32 trailer, which some servers reject or even store.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
        # Content-MD5 is signed and covers the body. A SHA-256 of it would be computed on the event loop.
        s3={"payload_signing_enabled": False} | ({"addressing_style": style} if style else {}),
        signature_version="s3v4",
        retries={"mode": "standard", "total_max_attempts": 1},
        connect_timeout=None,
        read_timeout=None,
        max_pool_connections=CONNECTIONS,
        user_agent=f"logkeel/{__version__}",
    )
    stack = contextlib.AsyncExitStack()
    try:
        session = AioSession()
        keys = await key_source(options, region, session.get_component("data_loader"))
        session.register_component("data_loader", s3_loader())
        session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=_parse_time)
        # Keeps the client from looking for credentials now. Each request fills in the current ones.
        session.set_credentials("unset", "unset")
        client = await stack.enter_async_context(
            session.create_client(
                "s3",
                region_name=region,
                endpoint_url=options.endpoint,
                verify=str(options.ca_file) if options.ca_file else None,
                config=config,
            )
        )
    except (BotoCoreError, ValueError) as error:
        raise ConfigError(
            f"cannot set up S3: {printable(str(error))}; check the store's settings, "
            "the AWS_ variables and ~/.aws/config"
        ) from None

    def count(event_name: str, **_: object) -> None:
        requests[_OPERATIONS.get(event_name.rpartition(".")[2], "get")] += 1

    client.meta.events.register("before-send.s3", count)
    client.meta.events.register("before-call.s3.PutObject", shape_body)
    client.meta.events.register("before-call.s3.HeadBucket", _skip_region_search)
    client.meta.events.register("before-sign.s3.DeleteObjects", _use_md5)
    return S3(bucket.name, options, client, await session.get_credentials(), keys, stack)


class S3:
    delete_batch = 1000

    def __init__(
        self,
        bucket: str,
        options: StoreOptions,
        client: Any,
        signing: Any,
        keys: KeySource,
        stack: contextlib.AsyncExitStack,
    ) -> None:
        self._bucket = bucket
        self._client = client
        self._signing = signing
        self._keys = keys
        self._stack = stack
        self._address = urlsplit(client.meta.endpoint_url).netloc.rpartition("@")[2]
        self._encryption: dict[str, str] = {}
        if options.sse or options.sse_kms_key_id:
            self._encryption["ServerSideEncryption"] = options.sse or "aws:kms"
        if options.sse_kms_key_id:
            self._encryption["SSEKMSKeyId"] = options.sse_kms_key_id

    async def upload(self, name: str, data: bytes, *, exclusive: bool, turn: asyncio.Event | None) -> None:
        md5 = await checksum(_md5, data)
        body = await Upload.of(data, turn)
        condition = {"IfNoneMatch": "*"} if exclusive else {}
        async with self._request("s3:PutObject", optional=exclusive):
            reply = await self._client.put_object(
                Bucket=self._bucket, Key=name, Body=body, ContentMD5=md5, **self._encryption, **condition
            )
        if "ETag" not in reply:
            raise StoreError(f"the answer of {self._address} is not a receipt; {NOT_S3}")

    async def download(
        self, name: str, start: int, first: int | None, receive: Callable[[bytes], None]
    ) -> int:
        part = range_header(start, first)
        async with self._request("s3:GetObject"):
            try:
                reply = await self._client.get_object(Bucket=self._bucket, Key=name, **part)
            except ClientError as error:
                if _answer(error.response).status == 416:  # the object ends before the range
                    return start
                raise
            async with reply["Body"]:
                while piece := await reply["Body"].read(1024 * 1024):
                    receive(piece)
        return offset_of(reply["ResponseMetadata"]["HTTPStatusCode"], reply.get("ContentRange"))

    async def page(self, query: Query) -> Page:
        given = {
            "StartAfter": query.after,
            "ContinuationToken": query.token,
            "Delimiter": query.shallow and "/",
        }
        async with self._request("s3:ListBucket"):
            reply = await self._client.list_objects_v2(
                Bucket=self._bucket,
                Prefix=query.prefix,
                MaxKeys=query.limit,
                **{name: value for name, value in given.items() if value},
            )
        # botocore reads any well-formed page, a web server's too, as a listing of nothing.
        try:
            return Page(
                objects=[
                    Listed(key=item["Key"], size=item["Size"], modified=item["LastModified"].timestamp())
                    for item in reply.get("Contents", ())
                ],
                folders=[item["Prefix"] for item in reply.get("CommonPrefixes", ())],
                next_token=reply["NextContinuationToken"] if reply["IsTruncated"] else None,
            )
        except KeyError:
            raise StoreError(f"the answer of {self._address} is not a listing; {NOT_S3}") from None

    async def remove(self, names: Sequence[str]) -> None:
        async with self._request("s3:DeleteObject", optional=len(names) > 1) as keys:
            if len(names) == 1:
                try:
                    await self._client.delete_object(Bucket=self._bucket, Key=names[0])
                except ClientError as error:
                    if _answer(error.response).code != "NoSuchKey":
                        raise
                return
            reply = await self._client.delete_objects(
                Bucket=self._bucket, Delete={"Objects": [{"Key": name} for name in names], "Quiet": True}
            )
        # The request as a whole succeeds even if every key is refused.
        for refusal in reply.get("Errors", ()):
            failure = explain(_answer({"Error": refusal}, keys), permission="s3:DeleteObject")
            if not isinstance(failure, ObjectMissing):
                raise failure

    async def close(self) -> None:
        await self._stack.aclose()

    @contextlib.asynccontextmanager
    async def _request(self, permission: str, *, optional: bool = False) -> AsyncIterator[Keys]:
        keys = await self._keys.current()
        self._signing.access_key = keys.access_key_id
        self._signing.secret_key = keys.secret_access_key
        self._signing.token = keys.session_token
        try:
            yield keys
        except ClientError as error:
            raise self._refusal(_answer(error.response, keys), permission, optional) from None
        except SSLError as error:
            raise tls_failure(self._address, error.kwargs["error"]) from None
        except (ParamValidationError, NoCredentialsError) as error:
            raise StoreError(f"{printable(keys.hide(str(error)))}; check the store's settings") from None
        except ResponseParserError:
            raise StoreUnavailable(f"the answer of {self._address} is not XML; {NOT_S3}") from None
        except (BotoCoreError, aiohttp.ClientError, OSError) as error:
            cause = getattr(error, "kwargs", {}).get("error") or error
            reason = getattr(cause, "strerror", None) or str(cause) or type(cause).__name__
            raise StoreUnavailable(
                f"the connection to {self._address} failed ({printable(keys.hide(reason))}); "
                "check store.endpoint, the server and the network"
            ) from None

    def _refusal(self, answer: Answer, permission: str, optional: bool) -> StoreError:
        failure = explain(answer, permission=permission, optional=optional)
        if isinstance(failure, StoreDenied):
            self._keys.note_denial(rejected=isinstance(failure, CredentialsRejected))
        # AWS hides that a key is absent from those who may list only a part of the bucket.
        hidden = permission == "s3:GetObject" and answer.code == "AccessDenied"
        return PerhapsMissing(failure) if hidden else failure


def _answer(response: dict[str, Any], keys: Keys | None = None) -> Answer:
    error, metadata = response.get("Error", {}), response.get("ResponseMetadata", {})
    code, message = error.get("Code") or "", error.get("Message") or ""
    region = error.get("Region") or metadata.get("HTTPHeaders", {}).get("x-amz-bucket-region")
    return Answer(
        status=metadata.get("HTTPStatusCode", 0),
        code="" if code.isdigit() else printable(code),
        message=printable(keys.hide(message) if keys else message).rstrip("."),
        region=printable(region) if region else None,
    )


def _md5(data: bytes) -> str:
    return base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()


def _parse_time(text: str) -> datetime:
    """botocore's own parser is most of the cost of a listing."""
    try:
        return datetime.fromisoformat(text)
    except (TypeError, ValueError):
        parsed: datetime = parse_timestamp(text)
        return parsed


def _skip_region_search(**_: object) -> None:
    """After a redirect that names no region botocore asks again, and recurses for as long as it gets one."""
    raise ClientError({"ResponseMetadata": {"HTTPHeaders": {}}}, "HeadBucket")


def _use_md5(request: Any, **_: object) -> None:
    """Every server takes an MD5 here. Only the newer ones take botocore's CRC32."""
    for header in ("x-amz-checksum-crc32", "x-amz-sdk-checksum-algorithm", "Content-MD5"):
        del request.headers[header]
    request.headers["Content-MD5"] = _md5(request.body)
