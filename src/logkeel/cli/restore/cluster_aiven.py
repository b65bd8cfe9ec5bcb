"""The options of `logkeel restore cluster` that reach the bucket of Aiven's tiered-storage plugin."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from logkeel.errors import ConfigError, MalformedData, UsageError
from logkeel.formats.tiered.aiven_keys import WrappingKey
from logkeel.restore.cluster.tiered.aiven_bucket import AivenBucket
from logkeel.stores.names import is_key
from logkeel.stores.opening import StoreOptions, open_store

FLAGS = "--aiven-bucket --aiven-prefix --aiven-endpoint --aiven-region --aiven-key"

_MAX_KEY_BYTES = 2**16

Url = Annotated[
    str | None,
    typer.Option(
        metavar="URL",
        help="Where Aiven's tiered-storage plugin keeps segments: s3://bucket, gs://bucket or a "
        "directory. logkeel only reads it.",
    ),
]
Prefix = Annotated[str, typer.Option(metavar="TEXT", help="The plugin's key.prefix.")]
Endpoint = Annotated[
    str | None,
    typer.Option(
        metavar="URL", help="The bucket's server, if it is an S3-compatible one and not the cloud's own."
    ),
]
Region = Annotated[str | None, typer.Option(metavar="NAME", help="The bucket's region.")]
Keys = Annotated[
    list[str] | None,
    typer.Option(
        metavar="ID=FILE",
        help="If segments are encrypted: a key pair's id in the plugin's settings, and its "
        "private.key.file. Without it, only their open transactions stay unknown. Repeatable.",
    ),
]


class BucketOptions(NamedTuple):
    url: str | None
    prefix: str
    endpoint: str | None
    region: str | None
    keys: Sequence[str]


@asynccontextmanager
async def opened(place: BucketOptions, backup: StoreOptions) -> AsyncIterator[AivenBucket | None]:
    if place.url is None:
        if any(place):
            raise UsageError("the other --aiven options need --aiven-bucket URL")
        yield None
        return
    if not is_key(f"{place.prefix}x"):
        raise UsageError(
            "--aiven-prefix starts with '/', or has '//', '.', '..' or a control character in it"
        )
    keys = dict(map(_read_key, place.keys))
    options = StoreOptions(url=place.url, endpoint=place.endpoint, region=place.region)
    # The backup's credentials go to no other server than the backup's.
    if (place.url[:5].lower(), place.endpoint) == (backup.url[:5].lower(), backup.endpoint):
        options = replace(backup, url=place.url, region=place.region or backup.region)
    try:
        store = await open_store(options)
    except ConfigError as error:
        raise ConfigError(f"--aiven-bucket is read as a store is: {error}") from None
    try:
        yield AivenBucket(store, place.prefix, keys)
    finally:
        await store.close()


def _read_key(text: str) -> tuple[str, WrappingKey]:
    key_id, _, path = text.partition("=")
    if not key_id or not path or "\n" in text:
        raise UsageError(
            "--aiven-key takes ID=FILE: a key pair's id in the plugin's settings, and its private key"
        )
    try:
        with Path(path).open("rb") as file:
            return key_id, WrappingKey(file.read(_MAX_KEY_BYTES))
    except OSError as error:
        raise ConfigError(f"--aiven-key: cannot read {path}: {error.strerror}") from None
    except MalformedData as error:
        raise ConfigError(f"--aiven-key: {path} cannot be used: {error}") from None
