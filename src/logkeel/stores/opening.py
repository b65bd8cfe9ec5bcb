"""From options to a store."""

from pathlib import Path

from logkeel.errors import ConfigError
from logkeel.stores.bucket.store import BucketStore
from logkeel.stores.directory.store import DirectoryStore
from logkeel.stores.options import StoreOptions, locate
from logkeel.stores.protocol import Store

__all__ = ["StoreOptions", "open_store"]


async def open_store(options: StoreOptions, *, create: bool = False) -> Store:
    """Raises only `ConfigError`: no request is made, so a daemon can start while its store is down.

    `create` lets a directory be made on first use. A bucket is never created.
    """
    place = locate(options)
    if isinstance(place, Path):
        return DirectoryStore(place, create=create, timeout=options.timeout)
    # Each cloud's libraries take tens of MiB and a second to load.
    if place.scheme == "s3":
        from logkeel.stores.s3.client import connect
    elif place.scheme == "gs":
        from logkeel.stores.gcs.client import connect
    else:
        try:
            from logkeel.stores.azure.client import connect
        except ModuleNotFoundError:
            raise ConfigError(
                "az:// needs the extra `azure`; in logkeel's source folder, run pip install '.[azure]'"
            ) from None
    return await BucketStore.open(place, options, connect)
