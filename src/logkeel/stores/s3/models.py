"""botocore's description of S3, cut down so that a client is quick to make and a reply quick to read."""

import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from botocore.loaders import JSONFileLoader, Loader

# botocore looks for every field that the description names, and is slow over dates.
_FIELDS_READ = {
    "GetObjectOutput": ("Body", "ContentRange"),
    "PutObjectOutput": ("ETag",),
    "ListObjectsV2Output": (
        "Contents",
        "CommonPrefixes",
        "EncodingType",
        "IsTruncated",
        "NextContinuationToken",
    ),
    "Object": ("Key", "Size", "LastModified"),
}


class _Files(JSONFileLoader):  # type: ignore[misc]
    def _load_file(self, full_path: str, open_method: Callable[[str, str], IO[bytes]]) -> Any:
        """botocore builds ordered dictionaries, in twice the time."""
        if not Path(full_path).is_file():
            return None
        with open_method(full_path, "rb") as file:
            return json.load(file)


class _S3Loader(Loader):  # type: ignore[misc]
    def list_available_services(self, type_name: str) -> list[str]:
        """botocore would look into the folders of 400 services."""
        return ["s3"]

    def load_service_model(self, service_name: str, type_name: str, api_version: str | None = None) -> Any:
        model = super().load_service_model(service_name, type_name, api_version)
        if type_name == "service-2":
            for name, fields in _FIELDS_READ.items():
                shape = model["shapes"][name]
                shape["members"] = {field: shape["members"][field] for field in fields}
        return model


@functools.cache
def s3_loader() -> Any:
    return _S3Loader(file_loader=_Files())
