"""What S3's answers mean, and what to do about each."""

from dataclasses import dataclass

from logkeel.errors import ObjectMissing, StoreDenied, StoreError, StoreMissing, StoreUnavailable
from logkeel.stores.bucket.backend import AlreadyExists, CredentialsRejected, Unsupported

NOT_S3 = "check that store.endpoint has the scheme and port of the S3 API, not of a console or a web server"

_EXPIRED = ("ExpiredToken", "ExpiredTokenException", "TokenRefreshRequired")
_REJECTED = (
    "InvalidAccessKeyId",
    "SignatureDoesNotMatch",
    "InvalidToken",
    "InvalidTokenId",
    "InvalidSecurity",
)
_WRONG_REGION = (
    "AuthorizationHeaderMalformed",
    "IllegalLocationConstraintException",
    "InvalidRegion",
    "PermanentRedirect",
)
_FULL = ("XMinioStorageFull", "XMinioAdminBucketQuotaExceeded", "QuotaExceeded")
_PASSING = (
    "BadDigest",  # damaged on the way
    "ConditionalRequestConflict",
    "IncompleteBody",
    "InternalError",
    "KMS.ThrottlingException",
    "OperationAborted",
    "RequestTimeout",
    "ServiceUnavailable",
    "SlowDown",
    "Throttling",
    "ThrottlingException",
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Answer:
    status: int
    code: str
    """Empty if the reply was not S3's."""
    message: str
    region: str | None = None


def explain(answer: Answer, *, permission: str, optional: bool = False) -> StoreError:
    """`optional` marks a request that uses a feature which a server may lack, and which we can do without."""
    status, code = answer.status, answer.code
    said = f"{code or f'HTTP {status}'} ({answer.message})" if answer.message else code or f"HTTP {status}"
    if code == "NoSuchKey":
        return ObjectMissing("there is no such object")
    if code in ("NoSuchBucket", "InvalidBucketName"):
        return StoreMissing("the bucket does not exist; create it, or correct store.url or store.endpoint")
    if code in _EXPIRED:
        return CredentialsRejected(f"{said}; the credentials have expired, so renew them")
    if code in _REJECTED or status == 401:
        return CredentialsRejected(f"{said}; check the access key, its secret and any session token")
    if code == "RequestTimeTooSkewed":
        return StoreDenied(f"{said}; set this machine's clock")
    if code in _WRONG_REGION:
        return StoreError(f"{said}; set store.region to {answer.region or 'the region of the bucket'}")
    if code in _FULL or status == 507:
        return StoreUnavailable(f"{said}; the store or its quota is full, so free some space")
    if status >= 500 and status != 501 and not code:
        # botocore also reports a 200 whose body is not XML in this way.
        return StoreUnavailable(f"{said}; check the store and any proxy before it, and store.endpoint")
    if code in _PASSING or status in (408, 429) or (status >= 500 and status != 501):
        return StoreUnavailable(f"{said}; the store is failing or throttling, so check its health")
    if "kms" in said.lower():
        return StoreDenied(
            f"{said}; check store.sse and store.sse_kms_key_id, and allow kms:GenerateDataKey and kms:Decrypt"
        )
    if code == "AccessDenied" or status == 403:
        return StoreDenied(f"{said}; allow {permission} on this bucket and prefix")
    if code == "EntityTooLarge" or status == 413:
        return StoreError(f"{said}; raise the limit on a request's size in the server, or a proxy before it")
    if optional and status == 412:
        return AlreadyExists(said)
    if optional and status in (400, 405, 501):
        return Unsupported(said)
    if code == "InvalidObjectState":
        return StoreError(f"{said}; a lifecycle rule has archived the object, so restore it first")
    if not code:
        return StoreError(f"{said}; {NOT_S3}")
    return StoreError(f"{said}; check store.endpoint and the bucket's settings")
