"""Which storage account to reach, and with what. The settings come first, then the Azure CLI's variables."""

import base64
import os
import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import parse_qs, quote, unquote, urlsplit

from azure.storage.blob.aio import BlobServiceClient

from logkeel.errors import ConfigError
from logkeel.stores.options import StoreOptions, check_account, check_endpoint
from logkeel.stores.secret_paths import read_secret


@dataclass(frozen=True, slots=True, kw_only=True)
class Login:
    """With neither a key nor a SAS token, an identity of Microsoft Entra is used."""

    endpoint: str
    account: str | None
    origin: str | None = None
    """The setting or variable that gave the secret."""
    key: str | None = field(default=None, repr=False)
    sas: str | None = field(default=None, repr=False)

    @property
    def expires(self) -> datetime | None:
        """None also for a SAS token that leaves it to a stored access policy."""
        try:
            moment = datetime.fromisoformat(parse_qs(self.sas or "")["se"][0])
        except (KeyError, ValueError):
            return None
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def read_login(options: StoreOptions) -> Login:
    """Blocking. No error repeats a secret."""
    if given := _setting("connection_string", options.connection_string, options.connection_string_file):
        return _from_connection_string(*given, options)
    sas = _setting("sas_token", options.sas_token, options.sas_token_file)
    if not sas and (given := _variable("AZURE_STORAGE_CONNECTION_STRING")):
        return _from_connection_string(*given, options)
    account = options.account
    if not account and (named := _variable("AZURE_STORAGE_ACCOUNT")):
        check_account(*named)
        account = named[0]
    key = None if sas else _variable("AZURE_STORAGE_KEY")
    if not account and (key or not options.endpoint):
        raise ConfigError(
            "az:// names a container, but no storage account; set store.account or AZURE_STORAGE_ACCOUNT, "
            "or give a connection string in AZURE_STORAGE_CONNECTION_STRING"
        )
    endpoint = options.endpoint or f"https://{account}.blob.core.windows.net"
    if key:
        return Login(endpoint=endpoint, account=account, origin=key[1], key=_account_key(*key))
    if sas := sas or _variable("AZURE_STORAGE_SAS_TOKEN"):
        return Login(endpoint=endpoint, account=account, origin=sas[1], sas=_sas_token(*sas))
    return _identity(endpoint, account)


def _setting(name: str, inline: str | None, file: Path | None) -> tuple[str, str] | None:
    if inline is None and file is None:
        return None
    return _unquoted(read_secret(name, inline, file)), f"store.{name}{'_file' if file else ''}"


def _variable(name: str) -> tuple[str, str] | None:
    value = _unquoted(os.environ.get(name, "").strip())
    return (value, name) if value else None


def _unquoted(text: str) -> str:
    """The Azure CLI prints a SAS token in quotes, and an env file keeps them."""
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'" else text


def _from_connection_string(text: str, origin: str, options: StoreOptions) -> Login:
    pairs = [part.partition("=") for part in text.split(";") if part.strip()]
    fields = {name.strip().lower(): value.strip() for name, _, value in pairs}
    sas = fields.pop("sharedaccesssignature", None)
    if "accountname" in fields:
        check_account(fields["accountname"], f"AccountName in {origin}")
    if "blobendpoint" in fields:
        check_endpoint(fields["blobendpoint"], f"BlobEndpoint in {origin}")
    try:
        parsed = BlobServiceClient.from_connection_string(";".join(map("=".join, fields.items())))
    except ValueError:
        raise ConfigError(
            f"{origin} is not a connection string for blobs; it needs AccountName= or BlobEndpoint=. "
            "In a shell, put it in quotes, or it ends at its first ';'"
        ) from None
    check_endpoint(parsed.url, f"the address in {origin}")
    account = parsed.account_name or None
    if options.account and account and options.account != account:
        raise ConfigError(f"store.account is {options.account}, but {origin} is for another; remove one")
    endpoint = options.endpoint or parsed.url
    if parsed.credential:
        key = _account_key(parsed.credential.account_key, f"AccountKey in {origin}")
        return Login(endpoint=endpoint, account=account, origin=origin, key=key)
    if sas is not None:
        return Login(endpoint=endpoint, account=account, origin=origin, sas=_sas_token(sas, origin))
    raise ConfigError(
        f"{origin} has neither AccountName= with AccountKey=, nor SharedAccessSignature=; "
        "to use an identity, remove it and set store.account"
    )


def _account_key(text: str, origin: str) -> str:
    try:
        if base64.b64decode(text, validate=True):
            return text
    except ValueError:
        pass
    raise ConfigError(f"{origin} is not an account key; copy it whole, with the == at its end")


def _sas_token(text: str, origin: str) -> str:
    """The portal also offers it in a URL or a connection string. Some tools decode it, and zsh escapes it."""
    text = re.sub(r"\\(?=[?&=])", "", text)
    if field_of_string := re.search(r"(?:\A|;)\s*SharedAccessSignature=([^;]*)", text, re.I):
        text = field_of_string[1]
    pairs = [part.partition("=") for part in text.rpartition("?")[2].split("&") if part]
    # These two belong to the request whose URL was copied, and would spoil every other.
    fields = {
        name: quote(unquote(value), safe="") for name, _, value in pairs if name not in ("comp", "restype")
    }
    if not (fields.get("sig") and fields.get("sv") and all(re.fullmatch(r"\w+", name) for name in fields)):
        raise ConfigError(
            f"{origin} holds no whole SAS token, which has sv= and sig= among fields that & joins. "
            "In a shell, put it in quotes, or it ends at its first '&'"
        )
    return "&".join(map("=".join, fields.items()))


def _identity(endpoint: str, account: str | None) -> Login:
    if urlsplit(endpoint).scheme != "https":
        raise ConfigError(
            "an identity's token is never sent over plain HTTP; begin store.endpoint with https://, "
            "or give an emulator's connection string in AZURE_STORAGE_CONNECTION_STRING"
        )
    return Login(endpoint=endpoint, account=account)
