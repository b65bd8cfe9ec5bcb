"""What Azure's answers mean, and what to do about each."""

from datetime import UTC, datetime

from logkeel.errors import ObjectMissing, StoreDenied, StoreError, StoreMissing, StoreUnavailable
from logkeel.stores.azure.login import Login
from logkeel.stores.bucket.backend import AlreadyExists, CredentialsRejected

NOT_AZURE = (
    "check that store.endpoint is the account's blob service, without the container; "
    "an emulator's ends in the account's name"
)

_NEEDED = {
    "get": "Storage Blob Data Reader on the container, or r in a SAS token",
    "list": "Storage Blob Data Reader on the container, or l in a SAS token",
    "put": "Storage Blob Data Contributor on the container, or c in a SAS token",
    "delete": "Storage Blob Data Contributor on the container, or d in a SAS token",
}
_IMMUTABLE = ("BlobImmutableDueToPolicy", "BlobImmutableDueToLegalHold")
_HELD = ("LeaseIdMissing", "SnapshotsPresent")
# The last is a read in several ranges, during which a resent write arrived.
_PASSING = ("Md5Mismatch", "OperationTimedOut", "ConditionNotMet")


def explain(status: int, code: str, message: str, *, operation: str, login: Login) -> StoreError:
    """`code` is empty if the reply was not Azure's."""
    said = f"{code or f'HTTP {status}'} ({message})"
    if code == "BlobNotFound" and operation in ("get", "delete"):
        return ObjectMissing("there is no such object")
    if code == "ContainerNotFound":
        where = f" in the account {login.account}" if login.account else ""
        return StoreMissing(
            f"the container does not exist{where}; create it, or correct store.url or store.account"
        )
    if code == "BlobAlreadyExists" or (code == "ConditionNotMet" and operation == "put"):
        return AlreadyExists(said)
    if status in (401, 403) and login.expires and login.expires < datetime.now(UTC):
        return CredentialsRejected(
            f"{said}; the SAS token in {login.origin} expired on {login.expires:%Y-%m-%d}, so issue a new one"
        )
    if status == 401 or code == "AuthenticationFailed":
        what = login.origin or "that the identity is of the account's tenant"
        return CredentialsRejected(f"{said}; check {what}, the account's name and this machine's clock")
    if code == "KeyBasedAuthenticationNotPermitted":
        return StoreDenied(f"{said}; use an identity, or a user delegation SAS token")
    if code == "AuthorizationFailure":
        return StoreDenied(
            f"{said}; let this machine through the account's firewall, and check the credentials. "
            f"They need {_NEEDED[operation]}"
        )
    if code in _IMMUTABLE:
        return StoreDenied(f"{said}; for a container that forbids deletes, set store.allow_delete to false")
    if code in _HELD:
        return StoreDenied(f"{said}; another tool holds a lease or a snapshot of the blob, so remove that")
    if status == 403:
        return StoreDenied(f"{said}; grant {_NEEDED[operation]}")
    # Azurite has no code of its own for a body that was damaged on the way.
    if code in _PASSING or status in (408, 429) or status >= 500 or (status == 400 and "MD5" in message):
        return StoreUnavailable(f"{said}; the store is failing or throttling, so check its health")
    if code in ("BlobArchived", "BlobBeingRehydrated"):
        return StoreError(f"{said}; a lifecycle rule has archived the blob, so rehydrate it first")
    if status == 413:
        return StoreError(f"{said}; raise the limit on a request's size in the proxy before the store")
    if code == "InvalidHeaderValue":
        return StoreError(f"{said}; if this is Azurite, start it with --skipApiVersionCheck")
    return StoreError(f"{said}; {NOT_AZURE}")
