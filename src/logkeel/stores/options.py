"""Where a store is and how to reach it, and the checks that need no request."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal
from urllib.parse import unquote, urlsplit

from logkeel.errors import ConfigError
from logkeel.stores.names import is_key

# Long enough for a cold TLS connection on a busy node; a stuck request holds up a log for this long.
DEFAULT_TIMEOUT = 10.0
# Rides out a dropped connection or a burst of throttling. Longer outages are the caller's to wait for.
DEFAULT_ATTEMPTS = 4

Scheme = Literal["s3", "gs", "az"]

_FORMS = "write s3://bucket/prefix, gs://bucket/prefix, az://container/prefix, file:///path or a plain path"
_MEANT_AS_URL = re.compile(r"[a-z][a-z0-9+.-]*:[/\\]|(s3a?|gc?s|az|file|https?|arn)(:|;?//)|.*://", re.I)
_BUCKET = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,221}")
_CONTAINER = re.compile(r"(?=.{3,63}\Z)[a-z0-9]+(-[a-z0-9]+)*")
# AWS reserves these endings for directory buckets, and for their access points.
_S3_EXPRESS = ("--x-s3", "--xa-s3")
_AZURE_ADDRESS = re.compile(r"(azure|abfss?|wasbs?)://|(az|https?)://[^/]*\.(blob|dfs)\.core\.", re.I)
_CREDENTIALS = {
    "s3": "store.access_key_id and store.secret_access_key",
    "gs": "store.credentials_file",
    "az": "store.account, with store.sas_token or store.connection_string unless an identity is used",
}
_VARIABLE = re.compile(r"\$[A-Za-z_{(]|%[A-Z_]{3,}%|\{\{")
_BUCKET_SETTINGS = (
    "endpoint",
    "region",
    "path_style",
    "ca_file",
    "sse",
    "sse_kms_key_id",
    "access_key_id",
    "access_key_id_file",
    "secret_access_key",
    "secret_access_key_file",
    "session_token",
    "session_token_file",
    "credentials_file",
    "account",
    "connection_string",
    "connection_string_file",
    "sas_token",
    "sas_token_file",
)
_BUCKET_OR_PATH = (
    "write s3://bucket/prefix, gs://bucket/prefix or az://container/prefix, or ./path if a directory is meant"
)


@dataclass(frozen=True, slots=True, kw_only=True)
class StoreOptions:
    """The `store:` section of the configuration, which describes each field."""

    url: str
    endpoint: str | None = None
    ca_file: Path | None = None
    timeout: float = DEFAULT_TIMEOUT
    attempts: int = DEFAULT_ATTEMPTS
    region: str | None = None
    path_style: bool | None = None
    sse: Literal["AES256", "aws:kms"] | None = None
    sse_kms_key_id: str | None = None
    access_key_id: str | None = field(default=None, repr=False)
    access_key_id_file: Path | None = None
    secret_access_key: str | None = field(default=None, repr=False)
    secret_access_key_file: Path | None = None
    session_token: str | None = field(default=None, repr=False)
    session_token_file: Path | None = None
    credentials_file: Path | None = None
    account: str | None = None
    connection_string: str | None = field(default=None, repr=False)
    connection_string_file: Path | None = None
    sas_token: str | None = field(default=None, repr=False)
    sas_token_file: Path | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Bucket:
    scheme: Scheme
    name: str
    prefix: str
    """Empty, or ending in `/`."""

    @property
    def url(self) -> str:
        return f"{self.scheme}://{self.name}/{self.prefix}".removesuffix("/")


def parse_url(url: str) -> Bucket | Path:
    """The place that a store's URL names. No error repeats the URL, which may hold a password."""
    url = url.strip()
    if not url or "\0" in url:
        raise ConfigError(f"store.url is empty or not text; {_FORMS}")
    if _AZURE_ADDRESS.match(url):
        raise ConfigError(
            "store.url: for Azure write az://container/prefix, and the storage account in store.account"
        )
    if re.search(r"(\A|;)\s*(AccountKey|SharedAccessSignature)=", url, re.I):
        raise ConfigError(
            "store.url holds a connection string; write az://container/prefix, "
            "and put that in store.connection_string"
        )
    scheme, separator, rest = url.partition("://")
    match scheme.lower() if separator else None:
        case "s3":
            return _bucket("s3", rest)
        case "gs":
            return _bucket("gs", rest)
        case "az":
            return _bucket("az", rest)
        case "file":
            path = unquote(rest.removeprefix("localhost"))
            if not path.startswith("/") or "\0" in path:
                raise ConfigError("store.url: a file URL has three slashes, as in file:///var/backups/kafka")
            return Path(path)
        case "http" | "https":
            raise ConfigError(
                "store.url cannot be an HTTP address; write s3://bucket/prefix, gs://bucket/prefix or "
                "az://container/prefix, and put the server's address in store.endpoint"
            )
    if _MEANT_AS_URL.match(url):
        raise ConfigError(f"store.url is not a URL that logkeel knows; {_FORMS}")
    try:
        return Path(url).expanduser().absolute()
    except (RuntimeError, OSError) as error:
        raise ConfigError(f"store.url cannot be resolved ({error}); write an absolute path") from error


def _bucket(scheme: Scheme, rest: str) -> Bucket:
    name, _, prefix = rest.partition("/")
    form = "az://container/prefix" if scheme == "az" else f"{scheme}://bucket/prefix"
    # A secret key may hold a slash, so its "@" can come after the first one.
    if "@" in name or (":" in name and "@" in prefix):
        raise ConfigError(
            f"store.url must not hold credentials; write {form}, and set {_CREDENTIALS[scheme]}"
        )
    if re.search(r"\?\w+=", rest):
        setting = "store.sas_token" if scheme == "az" else "store.region"
        raise ConfigError(
            f"store.url takes no ?parameters; use settings such as {setting} and store.endpoint"
        )
    if scheme == "az" and not _CONTAINER.fullmatch(name):
        raise ConfigError(
            "store.url has no valid container name, of 3 to 63 small letters, digits and single hyphens; "
            f"write {form}, and the storage account in store.account"
        )
    if scheme == "s3" and name.endswith(_S3_EXPRESS):
        raise ConfigError(
            "store.url names a directory bucket (S3 Express One Zone), which can neither list from a key "
            "nor check an upload's MD5; use a general purpose bucket"
        )
    if not _BUCKET.fullmatch(name):
        raise ConfigError(
            f"store.url has no valid bucket name; write {form}, "
            "and put a server's host and port in store.endpoint"
        )
    # As with the clouds' own tools, a prefix is plain text: nothing in it is percent-decoded.
    prefix = prefix.rstrip("/")
    if prefix and not is_key(prefix):
        raise ConfigError("store.url has '//', '.', '..' or a control character in its prefix; remove it")
    return Bucket(scheme=scheme, name=name, prefix=f"{prefix}/" if prefix else "")


def check_endpoint(endpoint: str, setting: str = "store.endpoint") -> None:
    try:
        parts = urlsplit(endpoint)
        fit = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        fit = False
    if "@" in endpoint:
        raise ConfigError(f"{setting} must not hold credentials; write it like https://host:9000")
    if not fit or re.search(r"[\s?#]", endpoint):
        raise ConfigError(f"{setting} is not an HTTP address; write it like https://host:9000")


def check_account(account: str, setting: str = "store.account") -> None:
    if not re.fullmatch(r"[a-z0-9]{3,24}", account):
        raise ConfigError(
            f"{setting} is not the name of a storage account, which has 3 to 24 small letters and digits; "
            "an address belongs in store.endpoint"
        )


def locate(options: StoreOptions) -> Bucket | Path:
    """The place that the options name, once they are known to agree with each other."""
    place = parse_url(options.url)
    if options.endpoint is not None:
        check_endpoint(options.endpoint)
    if isinstance(place, Path):
        _check_directory(place, options)
    elif place.scheme == "s3":
        _check_s3(options)
    elif options.sse or options.sse_kms_key_id:
        instead = (
            "a GCS bucket a default key" if place.scheme == "gs" else "the container an encryption scope"
        )
        raise ConfigError(f"store.sse and store.sse_kms_key_id are for S3; give {instead} instead")
    elif place.scheme == "az":
        _check_azure(options)
    return place


def _check_directory(path: Path, options: StoreOptions) -> None:
    """A mistaken URL would quietly become a new folder, on the disk that is being backed up."""
    url = options.url.strip()
    bare = not url.lower().startswith(("/", "./", "../", "~", "file:")) and url not in (".", "..")
    if (bare and _VARIABLE.match(url)) or any(
        _VARIABLE.search(folder.name) and not os.path.lexists(folder) for folder in (path, *path.parents)
    ):
        raise ConfigError(
            "store.url holds a variable, and logkeel expands none; write the path out, or start it with ~. "
            "If a folder is really to have that name, make it first and give its whole path"
        )
    if not bare:
        return
    if given := [name for name in _BUCKET_SETTINGS if getattr(options, name) is not None]:
        raise ConfigError(
            f"store.{given[0]} is set, but store.url names a local directory; {_BUCKET_OR_PATH}"
        )
    first, *rest = Path(url).parts
    if rest and not os.path.lexists(first):
        raise ConfigError(
            "store.url has no scheme, so it names a local directory, and its first folder does not exist; "
            f"{_BUCKET_OR_PATH}"
        )


def _check_azure(options: StoreOptions) -> None:
    if options.account is not None:
        check_account(options.account)
    secrets = ("connection_string", "connection_string_file", "sas_token", "sas_token_file")
    if len(given := [name for name in secrets if getattr(options, name)]) > 1:
        raise ConfigError(f"store.{given[0]} and store.{given[1]} are both set; keep one")


def _check_s3(options: StoreOptions) -> None:
    given = set()
    for name, inline, file in (
        ("access_key_id", options.access_key_id, options.access_key_id_file),
        ("secret_access_key", options.secret_access_key, options.secret_access_key_file),
        ("session_token", options.session_token, options.session_token_file),
    ):
        if inline and file:
            raise ConfigError(f"store.{name} and store.{name}_file are both set; keep one")
        if inline or file:
            given.add(name)
    if given and (lacking := sorted({"access_key_id", "secret_access_key"} - given)):
        raise ConfigError(
            f"store.{lacking[0]} is missing; set it or store.{lacking[0]}_file, "
            "or remove the other keys to use AWS's usual credentials"
        )
    if options.sse == "AES256" and options.sse_kms_key_id:
        raise ConfigError("store.sse_kms_key_id does not go with store.sse: AES256; write aws:kms")
    if options.region is not None and not re.fullmatch(
        r"[A-Za-z0-9]([A-Za-z0-9-]*[A-Za-z0-9])?", options.region
    ):
        raise ConfigError("store.region is not the name of a region; write it like eu-west-1")
